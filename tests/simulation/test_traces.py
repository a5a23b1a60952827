import bz2
import gzip
import json
import lzma
import math
import os
from pathlib import Path

import pytest

import infer
from infer.compiler.measurements import trace_streams, trace_tables, traces
from infer.plugin import LoadError, Trace
from support import DENSE, errors, notes_of, reference, variant

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
SAME = {
    "plain": "time_s,input,output\n0,1200,30\n1.5,400,10\n",
    "azure": AZURE + "2023-11-16 23:59:59.2500000,1200,30\n2023-11-17 00:00:00.7500000,400,10",
    "mooncake": '{"timestamp": 7, "input_length": 1200, "output_length": 30, "hash_ids": [0]}\n'
    '{"timestamp": 1507, "input_length": 400, "output_length": 10, "hash_ids": []}\n',
    "bailian": '{"chat_id": 4, "parent_chat_id": -1, "timestamp": 2, "input_length": 1200, "output_length": 30}\n'
    '{"chat_id": 5, "parent_chat_id": 4, "timestamp": 3.5, "input_length": 400, "output_length": 10}\n',
    "burstgpt": "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,a,1200,30,1230\n6.5,b,400,10,410\n",
    "vidur": "arrived_at,num_prefill_tokens,num_decode_tokens\n0.5,1200,30\n2,400,10\n",
    "splitwise": "request_id,request_type,application_id,arrival_timestamp,batch_size,prompt_size,token_size\n"
    "0,2,0,0.25,1,1200,30\n1,2,0,1.75,1,400,10\n",
    "a time and a record's time": "created_at,time_s,input,output,token_size\n9,0,1200,30,1\n5,1.5,400,10,1\n",
    "azure 2024": AZURE + "2024-05-12 00:00:00+00:00,1200,30\n2024-05-12 00:00:01.500000+00:00,400,10\n",
    "mooncake's keys, unix seconds": "timestamp,input_length,output_length\n1700000000,1200,30\n1700000001.5,400,10",
    "contexts": "time_s,context_length,decode_tokens\n0,1200,30\n1.5,400,10\n",
    "a list": '[{"time_ms": 0, "isl": 1200, "osl": 30}, {"time_ms": 1500, "isl": "400", "osl": 10.0}]',
    "unsorted": "Output tokens\tPrompt tokens\tTime (ms)\tuser\n10\t400\t2500\tb\n30\t1200\t1000\ta\n",
    "semicolons": "\ufeffRequests;;\r\n\r\ntime_s;input;output\r\n0,0;1.200;30\r\n1,5;400;10\r\n;;\r\n",
    "thousands": 'time_s,input,output\n0,"1,200",30\n1.5,400,10\n',
    "pasted": "```csv\n# from the gateway\ntime_s,input,output\n0,1.200E+03,30\n1.5,400,10\n```\n",
    "unix seconds": "timestamp,input,output\n1700000000,1200,30\n1700000001.5,400,10\n",
    "unix milliseconds": "timestamp,input,output\n1700000000000,1200,30\n1700000001500,400,10\n",
    "zones": AZURE + "2024-03-01T12:00:00Z,1200,30\n2024-03-01T13:00:01.5+01:00,400,10\n",
    "american": AZURE + "11/16/2023 11:59:59 AM,1200,30\n11/16/2023 12:00:00.5 PM,400,10\n",
    "european": AZURE + "01.02.2024 08:00:00,1200,30\n01.02.2024 08:00:01.5,400,10\n",
}


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "trace.txt"
    path.write_bytes(text.encode(encoding))
    return Trace.read(path)


@pytest.fixture(params=["whole", "streamed"])
def either_way(request, monkeypatch):
    """Small files stand in for large ones, which are streamed where they are plain."""
    if request.param == "streamed":
        monkeypatch.setattr(traces, "STREAMED_FROM", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_requests(tmp_path, form, encoding, either_way):
    trace = read(tmp_path, SAME[form], encoding)
    assert (trace.inputs.tolist(), trace.outputs.tolist()) == ([1200, 400], [30, 10])
    assert ["taken as milliseconds" in note for note in trace.notes] == [True] * (form == "mooncake")
    assert trace.arrivals.tolist() == pytest.approx([0, 1.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("input,output\n", "holds no requests"),
        ("prompt_size,token_size\n1,2\n", "no line names both lengths"),
        ("id,input,output\n0,5,6\n1,5,6\nTotal,10,12\n", "line 4 is a row of totals"),
        ("a,b\n1,2\n", "no line names both lengths"),
        ("input,output\n5,6\n7\n", "line 3 has no `output`"),
        ("input,output\n1,200,6\n", "line 2 has 3 cells under 2 headings"),
        ("input,output\n5,-6\n", "in line 2, `output` is `-6`"),
        ("input,output\n5,6.5\n", "not a count of tokens"),
        ("input,output\n5.000,6\n", "may be 5 or 5000"),
        ("input,prompt_tokens,output\n5,5,6\n", "both `input` and `prompt_tokens`"),
        ("time,input,output\n1500,5,6\n", "seconds or milliseconds"),
        ("timestamp,input_length,output_length\n" + "".join(f"{n},5,6\n" for n in range(50)), "seconds or milli"),
        ("time_s,input,output\n1700000000000,5,6\n", "holds Unix times in ms"),
        ("time_s,input,output\n#REF!,5,6\n1,5,6\n", "in line 2, `time_s` is `#REF!`"),
        ("time_s,input,output\n0,5,6\n1e999,5,6\n", "in line 3"),
        (AZURE + "01/02/2024 08:00:00,5,6\n02/02/2024 08:00:00,5,6\n", "the day or the month first"),
        (AZURE + "2024-02-01 08:00,5,6\n2024-02-01 08:01,5,6\n", "have no seconds"),
        (AZURE + "15:46.7,5,6\n", "is not a time"),
        ('{"input": 5, "output": 6}\n{"input": 5, "out', "its JSON breaks in line 2"),
        ('{"input": 5, "output": 6}\n{"input": 5}', "record 2 has no `output`"),
    ],
)
def test_a_trace_that_cannot_be_read_names_the_cause(tmp_path, text, cause, either_way):
    with pytest.raises(LoadError, match=cause):
        read(tmp_path, text)


def test_a_file_past_the_limit_of_whole_ones_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "STREAMED_FROM", 1)
    monkeypatch.setattr(trace_tables, "MAX_BYTES", 100)
    monkeypatch.setattr(trace_streams, "_PIECE", 200)
    rows = "".join(f"2024-05-12 00:00:{n:02}.250000+00:00,{n},7\r\n" for n in range(60))
    trace = read(tmp_path, "\ufeff" + AZURE + rows)
    assert (trace.inputs.tolist(), trace.arrivals.tolist()) == (list(range(1, 60)), list(range(59)))
    with pytest.raises(LoadError, match=r"lines \d+ to 6\d have a gap"):
        read(tmp_path, AZURE + rows + "2024-05-12 00:01:00,,7\n")


@pytest.mark.parametrize(
    ("form", "is_plain"),
    [("2024-05-13T01:{}-07:00", True), ("2024-05-13 01:{}+0530", True), ("05/13/2024 01:{}", False)],
)
def test_many_dates_that_numpy_does_not_read(tmp_path, monkeypatch, form, is_plain):
    """NumPy's cast of more than 500 of them ends the process."""
    monkeypatch.setattr(traces, "STREAMED_FROM", 1)
    monkeypatch.setattr(trace_tables, "MAX_BYTES", 100 if is_plain else 2**20)
    rows = "".join(form.format(f"{n // 60:02}:{n % 60:02}") + ",5,7\n" for n in range(600))
    assert read(tmp_path, AZURE + rows).arrivals.tolist() == list(range(600))


def test_summer_time_in_a_streamed_trace(tmp_path, either_way):
    trace = read(tmp_path, AZURE + "2024-03-31 00:59:59+00:00,5,7\n2024-03-31 02:00:01+01:00,5,7\n")
    assert trace.arrivals.tolist() == [0, 2]


def test_hashes_and_conversations_follow_their_requests(tmp_path, either_way):
    keys = ("chat_id", "parent_chat_id", "timestamp", "input_length", "output_length", "hash_ids")
    rows = [(7, -1, 1.0, 100, 5, [1, 2]), (8, -1, 0.5, 64, 5, [3]), (9, 7, 2.0, 130, 5, ["1", 2.0, 2**64 - 4])]
    trace = read(tmp_path, "\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))
    assert ([ids.tolist() for ids in trace.hashes], trace.block_size) == ([[3], [1, 2], [1, 2, -4]], 64)
    assert (trace.conversations.tolist(), trace.turns.tolist()) == ([1, 0, 0], [0, 0, 1])


def test_a_trace_that_the_user_names_may_be_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, SAME["plain"].encode())
    os.close(writing)
    assert Trace.read(Path(f"/dev/fd/{reading}")).inputs.tolist() == [1200, 400]
    os.close(reading)


def test_a_unit_that_is_only_likely_gets_a_note(tmp_path):
    assert "taken as milliseconds" in read(tmp_path, "timestamp,input_length,output_length\n0,5,6\n900,5,6").notes[0]


def test_a_few_requests_in_a_few_milliseconds_may_be_in_seconds(tmp_path):
    line = '{"timestamp": %d, "input_length": 5, "output_length": 6, "hash_ids": [1]}\n'
    assert "taken as milliseconds" in read(tmp_path, line % 0 + line % 2 + line % 4).notes[0]


def test_mooncakes_keys_at_mooncakes_rate_do_not_prove_the_unit(tmp_path):
    """A request every 200 s reads as 5 a second. 29 gaps of 200 ms are 5.8 s."""
    line = '{"%s": %d, "input_length": 5, "output_length": 6, "hash_ids": [1]}\n'
    guessed, *named = (
        read(tmp_path, "".join(line % (key, 200 * index) for index in range(30)))
        for key in ("timestamp", "time_ms", "time_s", "time_us")
    )
    assert "as milliseconds, as Mooncake's is, so the trace spans 5.8 s. Name it `time_ms`" in guessed.notes[0]
    assert [trace.arrivals[-1] for trace in named] == pytest.approx([5.8, 5800, 0.0058])
    assert not any(trace.notes for trace in named)


def thirty(heading, time, rest=""):
    return f"{heading},input,output\n" + "".join(f"{time(index)}{rest},100,10\n" for index in range(30))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (thirty("time_ms", lambda index: 1_700_000_000.25 + index), "For Unix times, name it `time_s`"),
        (thirty("request_time_s", lambda index: index * 7 % 10), "must not be a duration"),
        (thirty("time_s,num_model_requests", lambda index: 60 * index, ",50"), "is taken as one request"),
        (thirty("time_s,cache_read_input_tokens", float, ",9000"), "If the input leaves those tokens out"),
        (thirty("time_s,NumImages", float, ",2"), "set `workload.images`"),
        *(
            (thirty(f"time_s,{count}", float, ",7"), "is taken as one request")
            for count in ("requests", "Count", "weight")
        ),
        (thirty("time_s,cacheWriteInputTokenCount", float, ",90"), "If the input leaves those tokens out"),
        (thirty("time_s,usage.prompt_tokens_details.cached_tokens", float, ",90"), "set `workload.cached`"),
        ('{"time_s": 0, "input": 9, "output": 9, "prompt_tokens_details": {"cached_tokens": 4}}', "`workload.cached`"),
        ("time_s,context_length,output\n0,8192,5\n1,128000,6\n", "looks like a model's limit"),
        ("time_s,input,decode\n0,81,512\n", "Name it `decode_tokens`"),
        ("timestamp,input,output\n" + "1.70E+09,5,6\n" * 3, "gives 3 requests the same time"),
        (AZURE + "2024-03-01 12:00:00,5,6\n2024-03-01 12:01:00,5,6\n" * 25, "gives 25 requests the same time"),
    ],
    ids=lambda value: value[:30],
)
def test_a_column_that_may_mean_something_else_gets_a_note(tmp_path, text, note, either_way):
    assert [note in each for each in read(tmp_path, text).notes] == [True]


@pytest.mark.parametrize("time", [lambda index: 100 - index, lambda index: 50 * (index // 2) - index % 2])
def test_a_log_that_is_reversed_or_nearly_in_order_gets_none(tmp_path, time):
    assert read(tmp_path, thirty("time_s", time)).notes == ()


@pytest.mark.parametrize("gap", [300, 40, 300_000])
def test_mooncakes_keys_get_a_note_at_any_rate(tmp_path, gap):
    records = [{"timestamp": gap * n, "input_length": 9, "output_length": 9, "hash_ids": [n]} for n in range(30)]
    assert len(read(tmp_path, json.dumps(records)).notes) == 1


def test_one_time_that_was_left_at_zero_is_named(tmp_path, either_way):
    with pytest.raises(LoadError, match="requests 6 and 30 are over ten years apart"):
        read(tmp_path, thirty("time_s", lambda index: 0 if index == 5 else 1_700_000_000 + index))


def test_conversations_survive_pandas(tmp_path, either_way):
    text = SAME["bailian"].replace('"parent_chat_id": -1', '"parent_chat_id": null').replace('t_id": 4,', 't_id": 4.0,')
    assert read(tmp_path, text).turns.tolist() == [0, 1]


def test_what_is_left_out_is_named(tmp_path):
    trace = read(tmp_path, "input,output,when\n5,0,1\n7,8,2\n")
    assert trace.inputs.tolist() == [7]
    assert "1 of the trace's requests" in trace.notes[0]
    assert "no column of times" in trace.notes[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("azure_llm_2023_conv_first2000.csv", (1999, 374, 44)),
        ("mooncake_conversation_first2000.jsonl", (2000, 6758, 500)),
    ],
)
def test_the_public_traces(name, expected):
    trace = Trace.read(reference("measurements", "traces", name))
    assert (len(trace.inputs), trace.inputs[0], trace.outputs[0]) == expected
    assert 100 < trace.arrivals[-1] < 1000


def test_a_workload_takes_the_mean_and_the_variance_of_a_trace(tmp_path, monkeypatch):
    """By hand: 500 and 1500 have a mean of 1000 and a variance of 500^2."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("input,output\n500,200\n1500,200\n")
    stated = f"workload {{ input = 1000, output = 200, input_sigma = {math.sqrt(math.log(1.25))}, max_length = 1700 }}"
    assert variant('workload : trace { file = "t.csv" }') == pytest.approx(variant(stated))


def test_a_mean_with_three_decimals_is_not_taken_for_thousands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("input,output\n" + "500,200\n" * 7 + "500,201\n")
    found = variant('workload : trace { file = "t.csv" }')
    assert found["throughput"] / found["request_rate"] == pytest.approx(200.125)


def test_a_workloads_trace_fails_at_its_place():
    problem = errors(DENSE + 'deployment it : base { workload : trace { file = "absent.csv" } }')
    assert "there is no such file" in problem
    assert "<text>:9" in problem
    with pytest.raises(infer.SpecError, match="needs a file"):
        infer.loads(DENSE + "deployment it : base { workload : trace { } }")


def test_block_hashes_in_a_table_are_said_to_be_unused(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text('arrived_at,num_prefill_tokens,num_decode_tokens,block_hash_ids\n0.5,32,3,"[1, 2]"\n')
    assert "`block_hash_ids` of trace.csv are not used" in Trace.read(path).notes[0]


def test_a_workload_has_its_traces_notes_but_for_those_on_the_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text('input,output,"cache""read\\input\ttokens"\n500,200,9000\n500,0,0\n')
    (note,) = (note for note in notes_of('workload : trace { file = "t.csv" }') if note.startswith("`trace`"))
    assert "Left out: 1 of" in note
    assert '`cache"read\\inputtokens` in t.csv is not used' in note
    assert "Left out" not in str(notes_of('workload : trace { file = "t.csv", caveat = none }'))
    records = [{"input_length": 600, "output_length": 9, "hash_ids": [0, n]} for n in range(1, 4)]
    (tmp_path / "t.json").write_text(json.dumps(records))
    assert "column of times" not in str(notes_of('workload : trace { file = "t.json" }'))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("pack", "tool"), [(gzip.compress, "gunzip"), (bz2.compress, "bunzip2"), (lzma.compress, "unxz")]
)
def test_a_compressed_trace_is_told_how_to_unpack(tmp_path, monkeypatch, pack, tool, streams):
    monkeypatch.setattr(traces, "STREAMED_FROM", 1 if streams else 2**20)
    (tmp_path / "log.csv.gz").write_bytes(pack(SAME["plain"].encode()))
    with pytest.raises(LoadError, match=f"unpack it with `{tool}`"):
        Trace.read(tmp_path / "log.csv.gz")
