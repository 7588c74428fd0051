#pragma once

// Marks a function that kernels call too. The build of a device back end defines the qualifiers.
#ifndef ROWPOOL_HOST_DEVICE
#define ROWPOOL_HOST_DEVICE
#endif
