// Devices, streams, guards and events, one call of the library's each.
#include "binding.h"

#include <string.h>

convoy_status stream_follow(convoy_stream stream, convoy_stream other) {
    if (convoy_stream_equal(stream, other)) return CONVOY_OK;
    convoy_event *event;
    TRY_STATUS(convoy_event_create(other.device, false, &event));
    convoy_status status = convoy_event_record(event, other);
    if (status == CONVOY_OK) status = convoy_stream_wait_event(stream, event);
    convoy_event_destroy(event);
    return status;
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *kind) {
    convoy_device device;
    int count;
    if (!to_device(kind, &device) || !succeeds(WITHOUT_GIL(convoy_device_count(device.kind, &count)))) return NULL;
    return PyLong_FromLong(count);
}

static PyObject *device_describe(PyObject *Py_UNUSED(module), PyObject *name) {
    convoy_device device;
    convoy_device_info info;
    if (!to_device(name, &device) || !succeeds(WITHOUT_GIL(convoy_device_describe(device, &info)))) return NULL;
    return Py_BuildValue("sNsiL", info.name, from_text(info.description), info.architecture, info.processors,
                         (long long)info.memory_bytes);
}

static PyObject *device_current(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return from_device(convoy_device_current());
}

static PyObject *memory_describe(PyObject *Py_UNUSED(module), PyObject *name) {
    convoy_device device;
    convoy_memory_statistics s;
    if (!to_device(name, &device) || !succeeds(convoy_memory_describe(device, &s))) return NULL;
    return Py_BuildValue("LLL", (long long)s.used_bytes, (long long)s.peak_used_bytes, (long long)s.cached_bytes);
}

static PyObject *memory_release_cache(PyObject *Py_UNUSED(module), PyObject *name) {
    convoy_device device;
    return to_device(name, &device) ? none_if_succeeds(WITHOUT_GIL(convoy_memory_release_cache(device))) : NULL;
}

static PyObject *stream_current(PyObject *Py_UNUSED(module), PyObject *name) {
    convoy_device device;
    convoy_stream stream;
    return to_device(name, &device) && succeeds(convoy_stream_current(device, &stream)) ? from_stream(stream) : NULL;
}

static PyObject *stream_from_pool(PyObject *Py_UNUSED(module), PyObject *arguments) {
    convoy_device device;
    convoy_stream stream;
    int high_priority;
    if (!PyArg_ParseTuple(arguments, "O&p", to_device, &device, &high_priority)) return NULL;
    return succeeds(convoy_stream_from_pool(device, high_priority, &stream)) ? from_stream(stream) : NULL;
}

static PyObject *stream_wrap(PyObject *Py_UNUSED(module), PyObject *arguments) {
    convoy_device device;
    convoy_stream stream;
    void *native;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_address, &native)) return NULL;
    return succeeds(convoy_stream_wrap(device, native, &stream)) ? from_stream(stream) : NULL;
}

static PyObject *stream_describe(PyObject *Py_UNUSED(module), PyObject *packed) {
    convoy_stream stream;
    if (!to_stream(packed, &stream)) return NULL;
    char text[64];
    convoy_stream_print(stream, text, sizeof text);
    return Py_BuildValue("NNs", from_device(stream.device), PyLong_FromVoidPtr(convoy_stream_native(stream)), text);
}

static PyObject *stream_query(PyObject *Py_UNUSED(module), PyObject *packed) {
    convoy_stream stream;
    bool finished;
    if (!to_stream(packed, &stream) || !succeeds(convoy_stream_query(stream, &finished))) return NULL;
    return PyBool_FromLong(finished);
}

static PyObject *stream_synchronize(PyObject *Py_UNUSED(module), PyObject *packed) {
    convoy_stream stream;
    return to_stream(packed, &stream) ? none_if_succeeds(WITHOUT_GIL(convoy_stream_synchronize(stream))) : NULL;
}

// Python keeps the guard as bytes.
static PyObject *guard_stream(PyObject *Py_UNUSED(module), PyObject *packed) {
    convoy_stream stream;
    convoy_stream_guard guard = {0};
    if (!to_stream(packed, &stream) || !succeeds(convoy_stream_guard_set(&guard, stream))) return NULL;
    return PyBytes_FromStringAndSize((const char *)&guard, sizeof guard);
}

static PyObject *guard_restore(PyObject *Py_UNUSED(module), PyObject *bytes) {
    convoy_stream_guard guard;
    if (PyBytes_Size(bytes) != sizeof guard) return PyErr_Format(PyExc_TypeError, "that is not a guard");
    memcpy(&guard, PyBytes_AsString(bytes), sizeof guard);
    convoy_stream_guard_restore(&guard);
    return Py_NewRef(Py_None);
}

#define FUNCTION(name, convention)                                                                                     \
    { #name, name, convention, NULL }

PyMethodDef device_functions[] = {
    FUNCTION(device_count, METH_O),           FUNCTION(device_describe, METH_O),
    FUNCTION(device_current, METH_NOARGS),    FUNCTION(memory_describe, METH_O),
    FUNCTION(memory_release_cache, METH_O),   FUNCTION(stream_current, METH_O),
    FUNCTION(stream_from_pool, METH_VARARGS), FUNCTION(stream_wrap, METH_VARARGS),
    FUNCTION(stream_describe, METH_O),        FUNCTION(stream_query, METH_O),
    FUNCTION(stream_synchronize, METH_O),     FUNCTION(guard_stream, METH_O),
    FUNCTION(guard_restore, METH_O),          {0},
};

typedef struct event_object {
    PyObject ob_base;
    convoy_event *event;
} event_object;

static convoy_event *event_of(PyObject *self) { return ((event_object *)self)->event; }

static PyObject *event_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    convoy_device device;
    int timed;
    if (!PyArg_ParseTuple(arguments, "O&p", to_device, &device, &timed)) return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !succeeds(convoy_event_create(device, timed, &((event_object *)self)->event))) Py_CLEAR(self);
    return self;
}

static void event_dealloc(PyObject *self) {
    convoy_event_destroy(event_of(self));
    free_object(self);
}

static PyObject *event_record(PyObject *self, PyObject *packed) {
    convoy_stream stream;
    return to_stream(packed, &stream) ? none_if_succeeds(convoy_event_record(event_of(self), stream)) : NULL;
}

static PyObject *event_hold_up(PyObject *self, PyObject *packed) {
    convoy_stream stream;
    return to_stream(packed, &stream) ? none_if_succeeds(convoy_stream_wait_event(stream, event_of(self))) : NULL;
}

static PyObject *event_query(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    bool happened;
    return succeeds(convoy_event_query(event_of(self), &happened)) ? PyBool_FromLong(happened) : NULL;
}

static PyObject *event_synchronize(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return none_if_succeeds(WITHOUT_GIL(convoy_event_synchronize(event_of(self))));
}

static PyObject *event_elapsed(PyObject *self, PyObject *arguments) {
    PyObject *end;
    double microseconds;
    if (!PyArg_ParseTuple(arguments, "O!", Py_TYPE(self), &end)) return NULL;
    if (!succeeds(convoy_event_elapsed(event_of(self), event_of(end), &microseconds))) return NULL;
    return PyFloat_FromDouble(microseconds);
}

static PyMethodDef event_methods[] = {
    {"record", event_record, METH_O, NULL},         {"hold_up", event_hold_up, METH_O, NULL},
    {"query", event_query, METH_NOARGS, NULL},      {"synchronize", event_synchronize, METH_NOARGS, NULL},
    {"elapsed", event_elapsed, METH_VARARGS, NULL}, {0},
};

PyType_Spec event_spec = {
    .name = "convoy._native.Event",
    .basicsize = sizeof(event_object),
    .slots =
        (PyType_Slot[]){{Py_tp_new, event_new}, {Py_tp_dealloc, event_dealloc}, {Py_tp_methods, event_methods}, {0}},
};
