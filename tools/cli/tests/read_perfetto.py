"""Print a trace's slices as JSON, read with Perfetto's own definitions of its format."""

import json
import sys
from pathlib import Path

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
tracks, opened, slices = {}, {}, []
for packet in trace.packet:
    event, track = packet.track_event, packet.track_descriptor
    parts = [packet, event, track, track.process, *event.debug_annotations]
    assert not any(len(UnknownFieldSet(part)) for part in parts)
    if packet.HasField("track_descriptor"):
        assert track.HasField("process") or tracks[track.parent_uuid].HasField("process")
        tracks[track.uuid] = track
    elif event.type == TrackEvent.TYPE_SLICE_END:
        began = opened.pop(event.track_uuid)
        began["duration"] = packet.timestamp - began["time"]
    else:
        own = tracks[event.track_uuid]
        notes = {note.name: note.string_value for note in event.debug_annotations}
        place = {"process": tracks[own.parent_uuid].process.process_name, "track": own.name}
        slices.append({**place, "name": event.name, "time": packet.timestamp, "notes": notes})
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert opened.setdefault(event.track_uuid, slices[-1]) is slices[-1]
assert not opened
print(json.dumps(slices))
