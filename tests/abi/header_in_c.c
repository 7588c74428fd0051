// The header is plain C99.
#include "rowpool/rowpool.h"
