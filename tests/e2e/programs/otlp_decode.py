"""Prints the OTLP trace requests in the named files as JSON, by OpenTelemetry's own definitions."""
import json
import pathlib
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(holder):
    pairs = {one.key: getattr(one.value, one.value.WhichOneof("value"))
             for one in holder.attributes}
    assert len(pairs) == len(holder.attributes), "a key is repeated"
    return pairs


spans = []
for name in sys.argv[1:]:
    request = ExportTraceServiceRequest.FromString(pathlib.Path(name).read_bytes())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the definitions"
    for group in request.resource_spans:
        for scope in group.scope_spans:
            spans += [{"name": span.name, "kind": span.SpanKind.Name(span.kind),
                       "trace": span.trace_id.hex(), "id": span.span_id.hex(),
                       "parent": span.parent_span_id.hex(), "start": span.start_time_unix_nano,
                       "end": span.end_time_unix_nano, "scope": scope.scope.name,
                       "failed": span.status.code == span.status.STATUS_CODE_ERROR,
                       "resource": attributes(group.resource), **attributes(span)}
                      for span in scope.spans]
json.dump(spans, sys.stdout)
