#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The part of Cambricon's host runtime that the library uses, under the SDK's own names. Device
// memory is host memory, and every call has finished when it returns.
// NOLINTBEGIN(readability-identifier-naming)

enum cnrtRet_t : uint8_t { cnrtSuccess, cnrtErrorNoDevice, cnrtErrorNoMem, cnrtErrorInModel };
enum cnrtDeviceAttr_t : uint8_t {
  cnrtAttrClusterCount,
  cnrtAttrMcorePerCluster,
  cnrtAttrNramSizePerMcore,
};
enum cnrtMemTransDir_t : uint8_t { cnrtMemcpyHostToDev, cnrtMemcpyDevToHost };
enum cnrtFunctionType_t : uint8_t { cnrtFuncTypeBlock, cnrtFuncTypeUnion1 };

using cnrtQueue_t = struct cnrtQueue*;

struct cnrtDim3_t {
  uint32_t x, y, z;
};

cnrtRet_t cnrtGetLastError();
const char* cnrtGetErrorStr(cnrtRet_t status);

cnrtRet_t cnrtGetDeviceCount(unsigned* count);
cnrtRet_t cnrtGetDevice(int* device);
cnrtRet_t cnrtSetDevice(int device);
cnrtRet_t cnrtDeviceGetAttribute(int* value, cnrtDeviceAttr_t attribute, int device);

// New memory holds garbage.
cnrtRet_t cnrtMalloc(void** pointer, size_t bytes);
cnrtRet_t cnrtFree(void* pointer);
cnrtRet_t cnrtMemcpy(void* dst, void* src, size_t bytes, cnrtMemTransDir_t dir);
cnrtRet_t cnrtMemsetAsync(void* pointer, int value, size_t bytes, cnrtQueue_t queue);

// The library must never wait for a queue, so these two fail, and leave the error behind.
cnrtRet_t cnrtQueueSync(cnrtQueue_t queue);
cnrtRet_t cnrtSyncDevice();

// Only declared, so that the harness's code for a card compiles.
enum cnrtQueueCaptureMode_t : uint8_t { cnrtQueueCaptureModeGlobal };
using cnrtTaskTopo_t = struct cnrtTaskTopo*;
using cnrtTaskTopoEntity_t = struct cnrtTaskTopoEntity*;
using cnrtTaskTopoNode_t = struct cnrtTaskTopoNode*;
cnrtRet_t cnrtQueueCreate(cnrtQueue_t* queue);
cnrtRet_t cnrtQueueDestroy(cnrtQueue_t queue);
cnrtRet_t cnrtQueueBeginCapture(cnrtQueue_t queue, cnrtQueueCaptureMode_t mode);
cnrtRet_t cnrtQueueEndCapture(cnrtQueue_t queue, cnrtTaskTopo_t* topo);
cnrtRet_t cnrtTaskTopoInstantiate(cnrtTaskTopoEntity_t* entity, cnrtTaskTopo_t topo,
                                  cnrtTaskTopoNode_t* error_node, char* log, size_t log_bytes);
cnrtRet_t cnrtTaskTopoEntityInvoke(cnrtTaskTopoEntity_t entity, cnrtQueue_t queue);
cnrtRet_t cnrtTaskTopoEntityDestroy(cnrtTaskTopoEntity_t entity);
cnrtRet_t cnrtTaskTopoDestroy(cnrtTaskTopo_t topo);

// NOLINTEND(readability-identifier-naming)

namespace bang_model {

// What a kernel declared with __nram__.
struct Nram {
  std::byte* data;
  size_t bytes;
};

// In place of kernel<<<dim, type, queue>>>(...). A broken rule ends it, and is the last error.
void launch(cnrtDim3_t dim, cnrtFunctionType_t type, cnrtQueue_t queue, Nram nram,
            const std::function<void()>& kernel);

}  // namespace bang_model
