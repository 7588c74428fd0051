#pragma once

#include <torch/csrc/stable/library.h>

#include <string>

#include "errors.h"

// An operator that a saved program may hold has no leading underscore, and keeps its schema but for
// new last arguments with defaults. The others may change.
namespace rowpool::binding {

// A forward operator has two overloads with one kernel. Python gives the default one an autograd
// formula, for tracers. `eager` has none, which would cost more host time than the lookup does.
template <class Library>
void define_overloads(Library& library, const std::string& name, const char* before_record,
                      const std::string& after_record) {
  // A symbolic number lets modules share a compiled graph, but takes longer to pass.
  library.def(concat(name, before_record, "SymInt fault_record, ", after_record).c_str());
  library.def(concat(name, ".eager", before_record, "int fault_record, ", after_record).c_str());
}

template <class Library>
void define_lookup(Library& library, const std::string& name, const std::string& signature) {
  define_overloads(library, name, "(", "bool poll, " + signature);
}

template <class Library, class Kernel>
void implement_lookup(Library& library, const std::string& name, Kernel kernel) {
  library.impl(name.c_str(), kernel);
  library.impl((name + ".eager").c_str(), kernel);
}

}  // namespace rowpool::binding
