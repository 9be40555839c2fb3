// The stand-in driver's streams and events. Work runs as late as it may: only when the host waits
// for it, or for something that waits for it.
#include "tests/cuda/standin/driver.h"

#include <stdlib.h>
#include <string.h>

struct CUevent_st {
  object object;
  mark recorded;
};

static CUcontext running_context;

// ---- Lanes ----

static mark lane_end(lane *l) { return (mark){l, l->count}; }

static void lane_add(lane *l, struct piece piece) {
  if (l->count == l->capacity) {
    l->capacity = 2 * l->capacity + 16;
    l->pieces = driver_resize(l->pieces, l->capacity * sizeof piece);
  }
  l->pieces[l->count++] = piece;
}

void lane_wait(lane *waiter, mark awaited) {
  if (awaited.lane && awaited.lane != waiter && awaited.lane->done < awaited.count)
    lane_add(waiter, (struct piece){.awaited = awaited});
}

void lane_run(mark until) {
  lane *l = until.lane;
  while (l && l->done < until.count) {
    size_t next = l->done++;
    struct piece piece = l->pieces[next];
    lane_run(piece.awaited);
    running_context = l->context;
    if (piece.work && !l->context->fault) {
      CUresult status = piece.work(piece.data);
      if (status) l->context->fault = status;
    }
    if (l->graph) continue;
    free(piece.data);
    l->pieces[next].data = NULL;
  }
}

CUcontext lane_running_context(void) { return running_context; }

// ---- Streams ----

static CUstream stream_new(bool blocking) {
  CUstream stream = object_new(OBJECT_STREAM, sizeof *stream);
  stream->blocking = blocking;
  stream->queue.context = context_current();
  return stream;
}

CUresult stream_resolve(CUstream *stream) {
  static _Thread_local CUstream per_thread[STANDIN_MAX_DEVICES];
  bool own = *stream == CU_STREAM_PER_THREAD;
  if (*stream && *stream != CU_STREAM_LEGACY && !own) return object_check(*stream, OBJECT_STREAM);
  CUcontext context = context_current();
  REQUIRE(context, INVALID_CONTEXT, "a default stream needs a current context");
  CUstream *place = own ? &per_thread[context->device] : &context->legacy_stream;
  if (!*place) {
    *place = stream_new(true);
    standin()->live_objects--; // nobody has to destroy it
  }
  *stream = *place;
  return CUDA_SUCCESS;
}

// The legacy stream waits for every blocking stream of its context, and they wait for it.
static CUresult take_turn(CUstream stream) {
  CUstream legacy = stream->object.context->legacy_stream;
  if (!stream->blocking || !legacy || stream->capture) return CUDA_SUCCESS;
  if (stream != legacy) lane_wait(&stream->queue, lane_end(&legacy->queue));
  for (object *o = object_first(); stream == legacy && o; o = o->next) {
    CUstream other = (CUstream)o;
    if (o->kind != OBJECT_STREAM || o->context != legacy->object.context || !other->blocking)
      continue;
    if (other->capture)
      return capture_refuse(other->capture->graph, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                            "the legacy stream was used while a blocking stream was captured");
    lane_wait(&legacy->queue, lane_end(&other->queue));
  }
  return CUDA_SUCCESS;
}

// Where the stream's next piece of work goes.
static CUresult open_lane(CUstream stream, lane **out_lane) {
  TRY(stream_resolve(&stream));
  TRY(take_turn(stream));
  *out_lane = stream->capture ? stream->capture : &stream->queue;
  bool spoilt = stream->capture && stream->capture->graph->invalid;
  return spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult standin_enqueue(CUstream stream, standin_work *work, const void *data, size_t bytes) {
  ENTER(CALL_USUAL);
  lane *l = NULL;
  TRY(open_lane(stream, &l));
  REQUIRE(l->context == context_current(), INVALID_HANDLE, "the stream is of another context");
  lane_add(l, (struct piece){work, memcpy(driver_resize(NULL, bytes), data, bytes)});
  if (standin()->shares_host_memory && !l->graph) lane_run(lane_end(l));
  return CUDA_SUCCESS;
}

CUresult stream_finish(CUstream stream) {
  standin()->synchronizations++;
  lane_run(lane_end(&stream->queue));
  return stream->object.context->fault;
}

void stream_finish_all(CUcontext context) {
  for (object *o = object_first(); o; o = o->next)
    if (o->kind == OBJECT_STREAM && o->context == context)
      lane_run(lane_end(&((CUstream)o)->queue));
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  ENTER(CALL_USUAL);
  REQUIRE(Flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %#x", Flags);
  *phStream = stream_new(Flags != CU_STREAM_NON_BLOCKING);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
  ENTER(CALL_INITIALIZED);
  TRY(object_destroy(hStream, OBJECT_STREAM));
  REQUIRE(!hStream->capture, STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
  lane_run(lane_end(&hStream->queue));
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
  ENTER(CALL_INITIALIZED);
  TRY(stream_resolve(&hStream));
  *pctx = hStream->object.context;
  return CUDA_SUCCESS;
}

// A wait that is made to fail has still waited, as one that reports a fault has.
CUresult cuStreamSynchronize(CUstream hStream) {
  ENTER(CALL_UNSAFE);
  TRY(stream_resolve(&hStream));
  if (hStream->capture)
    return capture_refuse(hStream->capture->graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "a stream was waited for while it was captured");
  TRY(take_turn(hStream));
  TRY(stream_finish(hStream));
  return call_admit(CALL_FALLIBLE);
}

CUresult cuStreamQuery(CUstream hStream) { return cuStreamSynchronize(hStream); }

CUresult cuCtxSynchronize(void) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  for (object *o = object_first(); o; o = o->next)
    if (o->kind == OBJECT_STREAM && o->context == context_current() && ((CUstream)o)->capture)
      return capture_refuse(((CUstream)o)->capture->graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "the context was waited for while one of its streams was captured");
  standin()->synchronizations++;
  stream_finish_all(context_current());
  return call_admit(CALL_USUAL);
}

// ---- Events ----

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  ENTER(CALL_USUAL);
  (void)Flags;
  *phEvent = object_new(OBJECT_EVENT, sizeof **phEvent);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  ENTER(CALL_INITIALIZED);
  return object_destroy(hEvent, OBJECT_EVENT);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  ENTER(CALL_FALLIBLE);
  TRY(object_check(hEvent, OBJECT_EVENT));
  lane *l = NULL;
  TRY(open_lane(hStream, &l));
  REQUIRE(l->context == hEvent->object.context, INVALID_HANDLE,
          "the event and the stream are of different contexts");
  hEvent->recorded = lane_end(l);
  return CUDA_SUCCESS;
}

static CUgraph graph_of(CUevent event) {
  return event->recorded.lane ? event->recorded.lane->graph : NULL;
}

// Waiting for an event of a capture draws the stream into that capture.
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  ENTER(CALL_FALLIBLE);
  REQUIRE(!Flags, INVALID_VALUE, "the stand-in takes no flags");
  TRY(object_check(hEvent, OBJECT_EVENT));
  TRY(stream_resolve(&hStream));
  CUgraph graph = graph_of(hEvent);
  REQUIRE(!graph || graph->capturing, CAPTURED_EVENT, "the event's capture has ended");
  if (graph && !hStream->capture) capture_join(hStream, graph);
  if (hStream->capture && hEvent->recorded.lane && hStream->capture->graph != graph)
    return capture_refuse(hStream->capture->graph, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "a captured stream waited for an event from outside its capture");
  lane *l = NULL;
  TRY(open_lane(hStream, &l));
  lane_wait(l, hEvent->recorded);
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent) {
  ENTER(CALL_UNSAFE);
  TRY(object_check(hEvent, OBJECT_EVENT));
  REQUIRE(!graph_of(hEvent), CAPTURED_EVENT, "the event was last recorded in a capture");
  standin()->synchronizations++;
  lane_run(hEvent->recorded);
  TRY(hEvent->object.context->fault);
  return call_admit(CALL_FALLIBLE);
}

CUresult cuEventQuery(CUevent hEvent) { return cuEventSynchronize(hEvent); }

// Nothing is timed here, so all work takes this long.
#define ELAPSED_MILLISECONDS 0.001f

// Drivers before 12.8 have only the first version, which the header hides.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  ENTER(CALL_FALLIBLE);
  const CUevent events[] = {hStart, hEnd};
  for (int i = 0; i < 2; i++) {
    TRY(object_check(events[i], OBJECT_EVENT));
    mark at = events[i]->recorded;
    REQUIRE(at.lane && !at.lane->graph, INVALID_HANDLE, "the event was not recorded on a stream");
    REQUIRE(at.lane->done >= at.count, NOT_READY, "the event has not been waited for");
  }
  *pMilliseconds = ELAPSED_MILLISECONDS;
  return CUDA_SUCCESS;
}
