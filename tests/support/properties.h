#pragma once

#include "support/testing.h"

// This one needs GoogleTest's header before it.
#include <rapidcheck/gtest.h>
