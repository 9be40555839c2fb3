// The stand-in driver's stream capture and graphs. A graph holds a lane for each stream that took
// part, with the addresses that they were given, and replays them as lazily as streams run.
#include "tests/cuda/standin/driver.h"

struct CUgraphExec_st {
  object object;
  CUgraph graph; // which keeps its lanes when it is destroyed
};

// Its address tells the threads apart.
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static int open_captures;

// ---- Capturing ----

void capture_join(CUstream stream, CUgraph graph) {
  lane *l = driver_resize(NULL, sizeof *l);
  *l = (lane){.context = stream->object.context, .graph = graph, .next = graph->lanes};
  stream->capture = graph->lanes = l;
}

CUresult capture_refuse(CUgraph graph, CUresult status, const char *why) {
  graph->invalid = true;
  return standin_complain(status, "%s", why);
}

CUresult capture_check_unsafe_call(void) {
  if (!open_captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (object *o = object_first(); o; o = o->next) {
    CUgraph graph = (CUgraph)o;
    if (o->kind != OBJECT_GRAPH || !graph->capturing) continue;
    bool own = graph->thread == &thread_mode && graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    bool global = graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == graph->mode;
    if (own || global)
      return capture_refuse(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "this call is not allowed during a capture");
  }
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  CUstreamCaptureMode before = thread_mode;
  thread_mode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  ENTER(CALL_USUAL);
  TRY(stream_resolve(&hStream));
  REQUIRE(hStream != hStream->object.context->legacy_stream, STREAM_CAPTURE_UNSUPPORTED,
          "the legacy stream cannot be captured");
  REQUIRE(!hStream->capture, ILLEGAL_STATE, "the stream is being captured already");
  CUgraph graph = object_new(OBJECT_GRAPH, sizeof *graph);
  capture_join(hStream, graph);
  graph->origin = hStream->capture;
  graph->mode = mode;
  graph->thread = &thread_mode;
  graph->capturing = true;
  open_captures++;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
  ENTER(CALL_INITIALIZED);
  TRY(stream_resolve(&hStream));
  *captureStatus = !hStream->capture                  ? CU_STREAM_CAPTURE_STATUS_NONE
                   : hStream->capture->graph->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                      : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

// Walks the lanes as a replay would, without doing the work.
static void rehearse(mark until) {
  while (until.lane && until.lane->done < until.count)
    rehearse(until.lane->pieces[until.lane->done++].awaited);
}

static bool all_joined(CUgraph graph) {
  rehearse((mark){graph->origin, graph->origin->count});
  for (const lane *l = graph->lanes; l; l = l->next)
    for (size_t i = l->done; i < l->count; i++)
      if (l->pieces[i].work) return false;
  return true;
}

// The capture ends even if the call fails.
CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  ENTER(CALL_INITIALIZED);
  TRY(stream_resolve(&hStream));
  REQUIRE(hStream->capture, ILLEGAL_STATE, "the stream is not being captured");
  CUgraph graph = hStream->capture->graph;
  REQUIRE(hStream->capture == graph->origin, STREAM_CAPTURE_UNMATCHED,
          "the capture began on another stream");
  REQUIRE(graph->thread == &thread_mode || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED,
          STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
  graph->capturing = false;
  open_captures--;
  for (object *o = object_first(); o; o = o->next) {
    CUstream stream = (CUstream)o;
    if (o->kind == OBJECT_STREAM && stream->capture && stream->capture->graph == graph)
      stream->capture = NULL;
  }

  CUresult status = call_admit(CALL_FALLIBLE);
  if (graph->invalid) status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  // After a failure that a test asked for, the caller has had no way to join its streams.
  bool failed = standin()->fail_call && standin()->calls >= standin()->fail_call;
  if (!status && !all_joined(graph))
    status = failed ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                    : standin_complain(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                                       "a stream of the capture was not joined to the first");
  if (status) object_destroy(graph, OBJECT_GRAPH);
  if (!status) standin()->captures++;
  *phGraph = status ? NULL : graph;
  return status;
}

// ---- Replaying ----

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
  ENTER(CALL_USUAL);
  REQUIRE(!flags, INVALID_VALUE, "the stand-in takes no flags");
  TRY(object_check(hGraph, OBJECT_GRAPH));
  *phGraphExec = object_new(OBJECT_GRAPH_EXEC, sizeof **phGraphExec);
  (*phGraphExec)->graph = hGraph;
  return CUDA_SUCCESS;
}

static CUresult replay(const void *data) {
  CUgraph graph = *(const CUgraph *)data;
  for (lane *l = graph->lanes; l; l = l->next) l->done = 0;
  lane_run((mark){graph->origin, graph->origin->count});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  ENTER(CALL_CONTEXT);
  TRY(object_check(hGraphExec, OBJECT_GRAPH_EXEC));
  TRY(stream_resolve(&hStream));
  if (hStream->capture)
    return capture_refuse(hStream->capture->graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "a graph was launched into a capture");
  TRY(standin_enqueue(hStream, replay, &hGraphExec->graph, sizeof(CUgraph)));
  standin()->graph_launches++;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  ENTER(CALL_INITIALIZED);
  return object_destroy(hGraph, OBJECT_GRAPH);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  ENTER(CALL_INITIALIZED);
  return object_destroy(hGraphExec, OBJECT_GRAPH_EXEC);
}
