#include "graphs.h"

CUresult expect_graph_memory(CUdevice device, uint64_t bytes) {
    int card = card_of_device(device);
    if (card == NO_CARD) return CUDA_SUCCESS;
    if (bytes > memory_limit(card)) {
        if (!budget_overrun(card, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
        budget_credit(card, bytes);
    }
    caches_expect_graphs(device);
    return CUDA_SUCCESS;
}

static CUresult charge_upload(CUresult status) {
    if (status || !PEEK(graphs_allocate) || caches_admit_graphs()) return status;
    caches_trim();
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Any other failure is left for the launch to report. */
CUresult upload_and_charge(CUgraphExec graph, CUstream stream) {
    return is_capturing(stream) || REAL(cuGraphUpload)(graph, stream) ? CUDA_SUCCESS : charge_upload(CUDA_SUCCESS);
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return charge_upload(REAL(cuGraphUpload)(graph, stream)); }

CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
    return charge_upload(REAL(cuGraphUpload_ptsz)(graph, stream));
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
    CUresult status = REAL(cuDeviceGraphMemTrim)(device);
    caches_refresh();
    return status;
}

#define EXPECT(allocation) \
    expect_graph_memory(device_of_location(&(allocation).poolProps.location), (allocation).bytesize)

static CUresult expect_node(const CUgraphNodeParams *details) {
    return details && details->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? EXPECT(details->alloc) : CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *details) {
    CUresult refusal = details ? EXPECT(*details) : CUDA_SUCCESS;
    return refusal ?: REAL(cuGraphAddMemAllocNode)(node, graph, after, count, details);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *details) {
    return expect_node(details) ?: REAL(cuGraphAddNode)(node, graph, after, count, details);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t count, CUgraphNodeParams *details) {
    return expect_node(details) ?: REAL(cuGraphAddNode_v2)(node, graph, after, edges, count, details);
}

CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t count, CUgraphNodeParams *details) {
    return expect_node(details) ?: REAL(cuGraphAddNode_v3)(node, graph, after, edges, count, details);
}
