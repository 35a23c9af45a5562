// Another library, which knows only the real header. Each function consumes a
// float32 matrix on the CPU and produces its transpose, or NULL if it dislikes it.
#include <stdatomic.h>
#include <stdlib.h>

#include <dlpack/dlpack.h>

static atomic_int live;

void *all_deleted(void *yes) { return live == 0 ? yes : NULL; }

struct storage {
	int64_t shape[2], strides[2];
	float padding, elements[];
};

static struct storage *transpose(const DLTensor *in, DLTensor *out) {
	if (in->device.device_type != kDLCPU || in->device.device_id != 0 || in->ndim != 2 || (uintptr_t)in->data % sizeof(float) ||
	    in->dtype.code != kDLFloat || in->dtype.bits != 32 || in->dtype.lanes != 1)
		return NULL;
	int64_t rows = in->shape[0], columns = in->shape[1];
	const float *from = in->data; // like PyTorch, it ignores byte_offset
	struct storage *s = malloc(sizeof *s + rows * columns * sizeof(float));
	*s = (struct storage){{columns, rows}, {rows, 1}, -1};
	for (int64_t i = 0; i < rows; i++)
		for (int64_t j = 0; j < columns; j++)
			s->elements[j * rows + i] = from[i * in->strides[0] + j * in->strides[1]];
	*out = (DLTensor){.data = &s->padding, .byte_offset = sizeof(float), .device = {kDLCPU, 0}, .ndim = 2,
	                  .dtype = {kDLFloat, 32, 1}, .shape = s->shape, .strides = s->strides};
	live++;
	return s;
}

static void delete_versioned(DLManagedTensorVersioned *self) {
	free(self->manager_ctx);
	free(self);
	live--;
}

static void delete_legacy(DLManagedTensor *self) {
	free(self->manager_ctx);
	free(self);
	live--;
}

// The result is read-only if the argument is.
void *transpose_versioned(void *arg) {
	DLManagedTensorVersioned *in = arg, *out = NULL;
	DLTensor t;
	struct storage *s = in->version.major == DLPACK_MAJOR_VERSION ? transpose(&in->dl_tensor, &t) : NULL;
	if (s) {
		out = malloc(sizeof *out);
		*out = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, s, delete_versioned,
		                                  DLPACK_FLAG_BITMASK_IS_COPIED | (in->flags & DLPACK_FLAG_BITMASK_READ_ONLY), t};
	}
	in->deleter(in);
	return out;
}

void *transpose_legacy(void *arg) {
	DLManagedTensor *in = arg, *out = NULL;
	DLTensor t;
	struct storage *s = transpose(&in->dl_tensor, &t);
	if (s) {
		out = malloc(sizeof *out);
		*out = (DLManagedTensor){t, s, delete_legacy};
	}
	in->deleter(in);
	return out;
}
