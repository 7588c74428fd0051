// Preloaded, it takes the place of RoPE, and goes wrong in the way that FAULTY_PORT names.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "rowpool/rowpool.h"

rowpool_status rowpool_rope(const rowpool_context* /*context*/, const rowpool_rope_args* /*args*/,
                            void* /*stream*/) {
  const char* setting = std::getenv("FAULTY_PORT");
  const std::string_view fault = setting == nullptr ? "" : setting;
  if (fault == "refuses") return ROWPOOL_UNSUPPORTED;
  if (fault == "idles") return ROWPOOL_OK;
  std::fputs("last words", stderr);
  if (fault == "hangs") pause();
  if (fault == "exits") _exit(0);
  std::abort();
}

const char* rowpool_last_error() { return "this port has no RoPE"; }
