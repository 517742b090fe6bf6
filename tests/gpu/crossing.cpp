// How tensors cross between Python and the worker with PyTorch 2.11, whose stable C interface
// doesn't have these two functions yet. Only the bundle's extension module is linked with this.
#include <torch/csrc/autograd/python_variable.h>

extern "C" int32_t torch_tensor_from_pyobject(PyObject* object, at::Tensor** tensor) {
  if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) return 1;
  *tensor = new at::Tensor(THPVariable_Unpack(object));
  return 0;
}

extern "C" int32_t torch_tensor_to_pyobject(const at::Tensor* tensor, void*, PyObject** object) {
  *object = THPVariable_Wrap(*tensor);
  return *object ? 0 : 1;
}
