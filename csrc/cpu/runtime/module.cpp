// The Python module around the executor, on the limited API so that one binary serves every
// CPython from 3.10 on and every torch.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "executor.h"

namespace layoutops {
namespace {

// Below this, giving up the GIL and taking it back would cost a good part of the call.
constexpr Index kReleaseGilBytes = 32 << 10;

// Guarded by the GIL.
StepRunner chosen_isa = baseline::run_step;
Threads runtime{};

PyObject* use_isa(PyObject*, PyObject* args) {
  const char* name;
  if (!PyArg_ParseTuple(args, "s", &name)) return nullptr;
  const StepRunner found = find_isa(name);
  if (found) chosen_isa = found;
  return PyBool_FromLong(found != nullptr);
}

PyObject* is_amd(PyObject*, PyObject*) {
#ifdef __x86_64__
  return PyBool_FromLong(__builtin_cpu_is("amd"));
#else
  return PyBool_FromLong(false);
#endif
}

PyObject* use_threads(PyObject*, PyObject* args) {
  unsigned long long parallel, thread_number;
  if (!PyArg_ParseTuple(args, "KK", &parallel, &thread_number)) return nullptr;
  runtime = {reinterpret_cast<decltype(runtime.parallel)>(parallel),
             reinterpret_cast<decltype(runtime.thread_number)>(thread_number)};
  return Py_BuildValue("");
}

PyObject* run(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count < 5 || count > 7)
    return PyErr_Format(PyExc_TypeError, "run takes 5 to 7 arguments, got %zd", count);
  const Call call{reinterpret_cast<const Program*>(PyBytes_AsString(args[0])),
                  static_cast<const Byte*>(PyLong_AsVoidPtr(args[1])),
                  static_cast<Byte*>(PyLong_AsVoidPtr(args[2])),
                  reinterpret_cast<const Byte*>(PyBytes_AsString(args[3])),
                  chosen_isa,
                  runtime,
                  static_cast<int>(PyLong_AsLong(args[4])),
                  count > 5 ? static_cast<const Byte*>(PyLong_AsVoidPtr(args[5])) : nullptr,
                  count > 6 ? static_cast<const Byte*>(PyLong_AsVoidPtr(args[6])) : nullptr};
  if (PyErr_Occurred()) return nullptr;
  const bool release =
      call.program->input_bytes + call.program->other_bytes + call.program->output_bytes >=
      kReleaseGilBytes;
  PyThreadState* const state = release ? PyEval_SaveThread() : nullptr;
  const bool done = execute(call);
  if (release) PyEval_RestoreThread(state);
  return done ? Py_BuildValue("") : PyErr_NoMemory();
}

PyMethodDef methods[] = {
    {"use_isa", use_isa, METH_VARARGS, "Switch to an instruction set; False if the CPU lacks it."},
    {"is_amd", is_amd, METH_NOARGS, "Whether AMD made the CPU."},
    {"use_threads", use_threads, METH_VARARGS,
     "Take the addresses of GOMP_parallel and omp_get_thread_num."},
    {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)), METH_FASTCALL,
     "run(plan, input_address, output_address, fill, threads, *other_addresses)"},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "kernels", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace layoutops

PyMODINIT_FUNC PyInit_kernels() {
  PyObject* module = PyModule_Create(&layoutops::definition);
  if (module && PyModule_AddIntConstant(module, "PLAN_FORMAT", layoutops::kPlanFormat)) {
    Py_CLEAR(module);
  }
  return module;
}
