// Rowpool's C++17 interface: handles that free themselves, and exceptions in place of statuses.
// rowpool.h documents every struct and call. Each call has a form here that takes its C struct, and
// so reaches every option. Namespace `detail` and the file names below may change.
#pragma once

#include "rowpool/common.hpp"
#include "rowpool/embedding.hpp"
#include "rowpool/index_select.hpp"
#include "rowpool/quantize.hpp"
#include "rowpool/rope.hpp"
#include "rowpool/rowpool.h"
#include "rowpool/tables.hpp"
