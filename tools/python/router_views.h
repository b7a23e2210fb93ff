#pragma once

#include "routing/core/router.h"
#include "tools/python/module.h"

namespace starmoe::python {

void AddRouterViews(nb::module_& module);

}  // namespace starmoe::python
