// The tile language: write a kernel once, and run it on any device. docs/kernel-writer.md is its manual.
#pragma once

#include "kiln/kiln.hpp"
#include "kiln/tile/cast.hpp"
#include "kiln/tile/control.hpp"
#include "kiln/tile/group.hpp"
#include "kiln/tile/index.hpp"
#include "kiln/tile/kernel.hpp"
#include "kiln/tile/math.hpp"
#include "kiln/tile/memory.hpp"
#include "kiln/tile/notes.hpp"
#include "kiln/tile/shape.hpp"
#include "kiln/tile/tile.hpp"
