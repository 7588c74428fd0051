# Checks that LIBRARY exports the functions that HEADER declares, and nothing else. Takes NM too.

execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exported "${symbols}")

file(READ ${HEADER} header)
string(REGEX MATCHALL "\nROWPOOL_API [^(]+" declared "${header}")
list(TRANSFORM declared REPLACE ".*[ \n](rowpool_[a-z0-9_]+)$" "\\1")

list(SORT exported)
list(SORT declared)
if(NOT exported OR NOT exported STREQUAL declared)
  message(FATAL_ERROR "The library exports\n  ${exported}\nbut its header declares\n  ${declared}")
endif()
