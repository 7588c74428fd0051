# Installs BUILD_DIR, moves the installed tree, and builds and runs a separate project against it.
# Takes BUILD_DIR, SCRATCH, GENERATOR, COMPILER, FLAGS and HIGHWAY_DIR.

function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
run(${CMAKE_COMMAND} --install ${BUILD_DIR} --prefix ${SCRATCH}/installed)
file(RENAME ${SCRATCH}/installed ${SCRATCH}/moved)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${SCRATCH}/build -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${SCRATCH}/moved -DCMAKE_CXX_COMPILER=${COMPILER}
    -DCMAKE_CXX_FLAGS=${FLAGS} -Dhwy_DIR=${HIGHWAY_DIR} --no-warn-unused-cli)
run(${CMAKE_COMMAND} --build ${SCRATCH}/build)
run(${SCRATCH}/build/gradients)
run(${SCRATCH}/build/host_tables)
run(${SCRATCH}/build/look_up)
run(${SCRATCH}/build/rotate)
run(${SCRATCH}/build/serve)
run(${SCRATCH}/build/train_step)
