// Preloaded, this lets Intel's Vulkan driver open the GPU that GPU_PCI_ID names, on a machine with none.
// Debian packages such a library for the other makers only.
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <i915_drm.h>
#include <xf86drm.h>

// The render node is a sparse file. A buffer's handle is the number of its first page there, so mmap just works.
enum { PAGE = 4096 };
static uint32_t next_page = 1;

static char node_path[32];
static char *node_paths[DRM_NODE_MAX];
static drmPciBusInfo slot;
static drmPciDeviceInfo identity;
static drmDevice gpu;

__attribute__((constructor)) static void plug_in(void) {
    int file = memfd_create("render node", 0);
    if (ftruncate(file, (off_t)PAGE << 28)) abort();
    snprintf(node_path, sizeof node_path, "/proc/self/fd/%d", file);
    node_paths[DRM_NODE_RENDER] = node_path;
    identity.vendor_id = 0x8086;
    identity.device_id = strtoul(getenv("GPU_PCI_ID"), NULL, 16);
    gpu.nodes = node_paths;
    gpu.available_nodes = 1 << DRM_NODE_RENDER;
    gpu.bustype = DRM_BUS_PCI;
    gpu.businfo.pci = &slot;
    gpu.deviceinfo.pci = &identity;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *found) {
    *found = &gpu;
    return 0;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr found[], int room) {
    if (found && room) drmGetDevice2(0, flags, found);
    return 1;
}

void drmFreeDevice(drmDevicePtr *device) {}

void drmFreeDevices(drmDevicePtr devices[], int count) {}

static uint32_t new_handle(uint64_t bytes) { return __sync_fetch_and_add(&next_page, bytes / PAGE + 1); }

static void give_text(char *text, __kernel_size_t *length) {
    *length = strlen("i915");
    if (text) memcpy(text, "i915", *length);
}

// One slice of six subslices. Their execution units bound a workgroup's threads, and so the SIMD widths that will do.
static void describe(struct drm_i915_query_topology_info *topology) {
    enum { SUBSLICES = 6 };
    uint16_t units = atoi(getenv("GPU_UNITS")), mask = (1 << units) - 1;
    topology->max_slices = topology->subslice_offset = topology->subslice_stride = 1;
    topology->max_subslices = SUBSLICES;
    topology->max_eus_per_subslice = units;
    topology->eu_offset = topology->eu_stride = sizeof mask;
    topology->data[0] = 1;
    topology->data[1] = (1 << SUBSLICES) - 1;
    for (int k = 1; k <= SUBSLICES; k++) memcpy(topology->data + k * sizeof mask, &mask, sizeof mask);
}

// A query comes twice: for the length of its answer, and then with that many zeros to fill in.
static void answer(struct drm_i915_query_item *item) {
    void *data = item->length ? (void *)item->data_ptr : NULL;
    item->length = 256;
    switch (item->query_id) {
    case DRM_I915_QUERY_ENGINE_INFO:
        if (data) ((struct drm_i915_query_engine_info *)data)->num_engines = 1;
        break;
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
        if (data) describe(data);
        break;
    default:
        item->length = -EINVAL;
    }
}

int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    union {
        struct drm_version version;
        struct drm_get_cap capability;
        struct drm_syncobj_create fence;
        struct drm_i915_getparam parameter;
        struct drm_i915_query query;
        struct drm_i915_gem_context_create context;
        struct drm_i915_gem_context_param setting;
        struct drm_i915_gem_create buffer;
        struct drm_i915_gem_mmap_offset mapping;
    } *asked = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, file, request, asked);

    switch ((uint32_t)request) {
    case DRM_IOCTL_VERSION:
        give_text(asked->version.name, &asked->version.name_len);
        give_text(asked->version.date, &asked->version.date_len);
        give_text(asked->version.desc, &asked->version.desc_len);
        break;
    case DRM_IOCTL_GET_CAP:
        asked->capability.value = 1;
        break;
    case DRM_IOCTL_SYNCOBJ_CREATE:
        asked->fence.handle = new_handle(0);
        break;
    case DRM_IOCTL_I915_GETPARAM:
        *asked->parameter.value = 4;  // yes to each feature, and a recent version of each interface
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
        asked->context.ctx_id = new_handle(0);
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        if (asked->setting.param == I915_CONTEXT_PARAM_GTT_SIZE) asked->setting.value = 1ull << 48;
        break;
    case DRM_IOCTL_I915_QUERY:
        answer((void *)asked->query.items_ptr);
        break;
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT:
        asked->buffer.handle = new_handle(asked->buffer.size);
        break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET:
        asked->mapping.offset = (uint64_t)asked->mapping.handle * PAGE;
        break;
    }
    return 0;
}
