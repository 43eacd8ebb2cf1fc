/* Memory of graphs' allocation nodes, which the driver finds when a graph is uploaded or launched. */
#pragma once

#include "../memory/caches.h"

/* Call it before such a node is made. It refuses only what could never fit. */
CUresult expect_graph_memory(CUdevice device, uint64_t bytes);

CUresult upload_and_charge(CUgraphExec graph, CUstream stream);

/* A launch cannot be taken back, but an upload can. Only programs whose graphs allocate pay for one. */
static inline CUresult prepare_graph(CUgraphExec graph, CUstream stream) {
    return PEEK(graphs_allocate) ? upload_and_charge(graph, stream) : CUDA_SUCCESS;
}
