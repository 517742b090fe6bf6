#include <gloo/context.h>  // All the stand-ins are there.
