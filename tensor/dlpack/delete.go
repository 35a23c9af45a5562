package dlpack

import "unsafe"

// Delete calls the deleter of a DLManagedTensorVersioned*, ours or anyone's, that
// will be neither handed on nor imported. It does nothing if p or the deleter is NULL.
func Delete(p unsafe.Pointer) {
	if p != nil {
		callDeleter((*versioned)(p).deleter, p)
	}
}

// DeleteLegacy is Delete for a DLManagedTensor*.
func DeleteLegacy(p unsafe.Pointer) {
	if p != nil {
		callDeleter((*legacy)(p).deleter, p)
	}
}
