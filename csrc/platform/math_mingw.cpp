// Gives a MinGW build the mathematics of Microsoft's C library, which Python, Pillow and torch use.
// MinGW's own fma() does not round correctly, and its other functions may differ in the last bit.
#ifdef __MINGW32__

#include <cmath>

#include "platform/library.h"

#define FASTLOAD_FROM_UCRT(Real, name, parameters, arguments)                  \
  extern "C" Real name parameters {                                            \
    static const auto real = reinterpret_cast<Real(*) parameters>(             \
        fastload::find_symbol(fastload::open_library("ucrtbase.dll"), #name)); \
    return real arguments;                                                     \
  }

FASTLOAD_FROM_UCRT(float, fmaf, (float a, float b, float c), (a, b, c))
FASTLOAD_FROM_UCRT(double, fma, (double a, double b, double c), (a, b, c))
FASTLOAD_FROM_UCRT(double, sin, (double x), (x))
FASTLOAD_FROM_UCRT(double, cos, (double x), (x))
FASTLOAD_FROM_UCRT(double, tan, (double x), (x))
FASTLOAD_FROM_UCRT(double, exp, (double x), (x))
FASTLOAD_FROM_UCRT(double, log, (double x), (x))

#endif
