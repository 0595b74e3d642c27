"""The formats of files, each with its reader. Any other file is a table of text."""

import importlib
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

import pyarrow as pa
import scipy.sparse as sp

from fastgssl.data.arrays import map_npy
from fastgssl.data.dataset import DataError
from fastgssl.data.files import opened, parsing, unpacked_name
from fastgssl.data.graph_arrays import from_array, read_npz
from fastgssl.data.limits import check_memory
from fastgssl.data.options import ReadOptions
from fastgssl.data.public.tu import read_tu_zip
from fastgssl.data.tables.lines import read_blocks
from fastgssl.data.tables.table import from_records
from fastgssl.data.wording import listing

_PAJEK_DRAWING = ("id", "x", "y", "shape", "ic", "bc", "x_fact", "y_fact")
# NetworkX skips a line of one cell, and a weight that it cannot read.
_PAJEK_FAULT = re.compile(
    r"(?m)^(?!\*)\S+[ \t]*$|^\d+[ \t]+\d+[ \t]+(?![-+]?[\d.]+(?:[eE][-+]?\d+)?\s)[-+.\d].*"
)


class Format(NamedTuple):
    """`read` gives an Arrow table, a NetworkX graph, an array or a `Dataset`; None refuses.

    `start` matches how such a file begins, should it come under another suffix.
    """

    name: str
    suffixes: str
    read: Callable[[Path, ReadOptions], Any] | None = None
    start: str = "(?!)"


def _bytes(path: Path) -> bytes:
    with opened(path, "a file") as file:
        parts: list[bytes] = []
        while part := file.read(2**24):
            parts.append(part)
            check_memory(path, 2 * len(parts) * 2**24)
    return b"".join(parts)


def _text(path: Path, options: ReadOptions) -> str:
    return "".join(text for _, text in read_blocks(path, options))


def _parquet(path: Path, _: ReadOptions) -> pa.Table:
    from pyarrow import parquet

    return parquet.ParquetFile(pa.BufferReader(_bytes(path))).read()


def _feather(path: Path, _: ReadOptions) -> pa.Table:
    return pa.ipc.open_file(_bytes(path)).read_all()


def _json(path: Path, options: ReadOptions) -> Any:
    """One record a line, a list of records, or node-link data."""
    text = _text(path, options)
    content, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    if isinstance(content, dict) and isinstance(content.get("links", content.get("edges")), list):
        return _node_link(json.loads(text))
    if isinstance(content, list) and not text[end:].strip():
        return from_records(content)
    is_alone = not text[end:].strip() and unpacked_name(path).suffix not in (".jsonl", ".ndjson")
    values = content.values() if is_alone and isinstance(content, dict) else ()
    if any(isinstance(value, dict | list) for value in values):
        raise ValueError("it is neither node-link data nor a list of records, one for each row")
    try:
        return _json_lines(pa.py_buffer(text.encode()))
    except pa.ArrowInvalid:  # It takes neither NaN nor mixed types, and names no line.
        lines = enumerate(text.split("\n"), 1)
        return from_records([_record(path, *line) for line in lines if line[1].strip()])


def _json_lines(content: pa.Buffer) -> pa.Table:
    """Arrow takes text that looks like a date for one, and has to be told not to."""
    from pyarrow import json as arrow

    whole = arrow.ReadOptions(block_size=min(len(content) + 1, 2**30), use_threads=False)
    table = arrow.read_json(pa.BufferReader(content), whole)
    dates = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
    as_text = arrow.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(dates, pa.string())))
    again = arrow.read_json(pa.BufferReader(content), whole, as_text) if dates else table
    return again.select(table.column_names)


def _record(path: Path, number: int, line: str) -> Any:
    with parsing(f"{path}, line {number}", "a JSON record"):
        return json.loads(line)


def _node_link(content: dict[str, Any]) -> Any:
    key, nodes = "links" if "links" in content else "edges", content.setdefault("nodes", [])
    if not all("source" in edge and "target" in edge for edge in content[key]):
        raise ValueError("each of its edges needs a source and a target")
    content |= {"multigraph": True, "directed": content.get("directed", True)}
    graph = _networkx().node_link_graph(content, edges=key)
    if nodes and len(graph) > len(nodes):
        raise ValueError(f"an edge names {[*graph][len(nodes)]!r}, which is not among its nodes")
    return graph


def _matrix_market(path: Path, options: ReadOptions) -> Any:
    from scipy.io import mmread

    text = _text(path, options)
    # SciPy reads a number as far as it can, and drops the rest without a word.
    marks = "[,.]" if re.match(r"(?i)\s*%%.* integer ", text) else ","
    if cut := re.search(rf"(?m)^[ \t\d+-][ \t\d.eE+-]*?({marks})(?!0*\s)", text):
        line = text.count("\n", 0, cut.start()) + 1
        raise ValueError(f"line {line} has a {cut[1]!r}, which its banner's kind of number cannot")
    matrix = mmread(io.BytesIO(text.lstrip().encode()))
    return from_array(path, sp.coo_array(matrix), options, first_id=1)


def _networkx() -> Any:
    """Imported when a file needs it, as most do not."""
    return importlib.import_module("networkx")


def _xml(path: Path) -> bytes:
    def refuse(*_: object) -> None:
        raise ValueError("it declares XML entities, which are never expanded")

    def check_ends(element: str, attributes: dict[str, str]) -> None:
        if element == "edge" and not {"source", "target"} <= attributes.keys():
            raise ValueError(f"the edge on line {parser.CurrentLineNumber} lacks one of its ends")

    content, parser = _bytes(path).lstrip(), expat.ParserCreate()
    parser.EntityDeclHandler, parser.StartElementHandler = refuse, check_ends
    parser.Parse(content, True)
    return content


def _graphml(path: Path, _: ReadOptions) -> Any:
    graphs = list(_networkx().GraphMLReader()(string=_xml(path)))
    if len(graphs) != 1:
        raise ValueError(f"it must hold one graph in GraphML's namespace, not {len(graphs)}")
    return graphs[0]


def _gexf(path: Path, _: ReadOptions) -> Any:
    return _networkx().read_gexf(io.BytesIO(_xml(path)))


def _gml(path: Path, options: ReadOptions) -> Any:
    """Nodes go by their labels, if those tell them apart. Files rarely declare repeated edges."""
    networkx = _networkx()
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", _text(path, options), count=1)
    graph = networkx.parse_gml(text, label=None)
    labels = dict(graph.nodes(data="label"))
    if len({*labels.values()} - {None}) < len(graph):
        return graph
    networkx.remove_node_attributes(graph, "label")
    return networkx.relabel_nodes(graph, labels)


def _pajek(path: Path, options: ReadOptions) -> Any:
    text = re.sub(r"(?m)^[ \t]*(%.*)?(\n|(?=\S))", "", _text(path, options))
    if not (declared := re.search(r"(?im)^\*vertices\s+(\d+)[ \t]*(\d*).*\n([^*].*\n)*", text)):
        return None  # Plain lists of edges are called .net too.
    count, rest = int(declared[1]), re.sub(r"(?m)^\*.*\n(?=\*|\Z)", "", text[declared.end() :])
    check_memory(path, 1000 * count)
    sections = re.findall(r"(?m)^\*\w+", rest.lower())
    if {*sections} - {"*edges", "*arcs", "*matrix"} or (options.directed and sections[1:]):
        raise ValueError(f"it has {listing(sections)}; list all edges under *Edges or *Arcs")
    if "*matrix" not in sections and (faulty := _PAJEK_FAULT.search(rest)):
        raise ValueError(f"{faulty[0].strip()!r} is not two vertices and a weight such as 0.5")
    listed = {line.split()[0]: line for line in declared[0].splitlines()[1:] if line.split()[1:]}
    vertices = [listed.get(str(n), f"{n} {n}") for n in range(1, count + 1)]
    networkx = _networkx()
    graph = networkx.parse_pajek("\n".join([f"*vertices {count}", *vertices, rest]))
    if len(graph) != count or listed.keys() - {data["id"] for data in graph.nodes.values()}:
        raise ValueError(f"it needs {count} vertices, numbered from 1, whose labels all differ")
    for number, data in enumerate(graph.nodes.values() if declared[2] else ()):
        data["bipartite"] = int(number >= int(declared[2]))
    networkx.remove_node_attributes(graph, *_PAJEK_DRAWING)
    return graph


def _sif(path: Path, options: ReadOptions) -> Any:
    """A node, then an interaction and its targets, if it has any."""
    text, graph = _text(path, options), _networkx().MultiDiGraph()
    separator = "\t" if "\t" in text else None
    lines = re.sub(r"(?im)^#+(?: .*)?$|\Asource\s+interaction\s+target *$", "", text).split("\n")
    rows = [[*filter(None, map(str.strip, line.split(separator)))] for line in lines]
    interactions = {cells[1] for cells in rows if cells[1:]}
    for number, cells in enumerate(rows, 1):
        if len(cells) == 1 and interactions & {*cells[0].split()[1:-1]}:
            raise ValueError(f"line {number} has blanks between its cells, and others have tabs")
        if len(cells) == 2:
            raise ValueError(f"line {number} needs a source, an interaction and a target")
        graph.add_nodes_from(cells[:1])
        graph.add_edges_from((cells[0], end, {"interaction": cells[1]}) for end in cells[2:])
    return graph


FORMATS = (
    Format("a NumPy array", ".npy", lambda path, _: map_npy(path)),
    Format("NumPy arrays", ".npz", read_npz),
    Format("Parquet", ".parquet .pq", _parquet, "PAR1.*\0"),
    Format("Feather", ".feather .arrow", _feather, "ARROW1\0"),
    Format("JSON Lines", ".jsonl .ndjson", _json, r'\{\s*"[^\n]*":[^\n]*\}\s*\n\s*\{'),
    Format("JSON", ".json", _json, r'(\[\s*)?\{\s*"[^\n]*":|\[\s*\[|\[[^\n]*,[^\n]*\]\s*\n\['),
    Format("Matrix Market", ".mtx", _matrix_market, "%%MatrixMarket"),
    Format("GraphML", ".graphml", _graphml, "<.*<graphml|<graphml"),
    Format("GEXF", ".gexf", _gexf, "<.*<gexf|<gexf"),
    Format("GML", ".gml", _gml, r"(Creator[^\n]*\s+)?(Version[^\n]*\s+)?graph\s*\["),
    Format("Pajek", ".net .pajek .paj", _pajek, r"(%[^\n]*\s+)*\*(?i:vertices|network)\s"),
    Format("Cytoscape's SIF", ".sif", _sif),
    Format("a spreadsheet", ".xlsx .xlsm .xls .ods", start="PK\3\4.*(xl/|Content_Types|mimetype)"),
    Format("a pickle, which could run code", ".pt .pth .pkl .pickle .gpickle .joblib"),
    Format("MATLAB or HDF5 data", ".mat .h5 .hdf5 .h5ad", start="MATLAB \\d|\x89HDF"),
    Format("a database", ".db .sqlite .duckdb", start="SQLite format"),
    Format("an archive", ".tar .tgz .7z .rar .zst", start="PK\3\4|\x1f\x8b|BZh\\d1AY|\xfd7zXZ"),
    Format("Graphviz's DOT", ".dot .gv", start=r"(strict )?(di)?graph\b[^\n]*\{"),
    Format("XML", ".xml .xgmml .html .owl .rdf", start=r"<\?xml|<!DOCTYPE|<html"),
    Format("GUESS's GDF", ".gdf", start="nodedef>"),
    Format("DIMACS", ".dimacs", start=r"(c\b[^\n]*\s+)*p [a-z]+ \d+ \d+"),
    Format("RDF triples", ".nt .nq .ttl .n3"),
    Format("the Trivial Graph Format", ".tgf"),
    Format("YAML", ".yaml .yml"),
    Format("an adjacency list", ".adjlist .metis"),
)


def read_format(path: Path, options: ReadOptions) -> Any:
    """What the format's reader gives, or None for a table of text."""
    name = unpacked_name(path)
    if path.suffix.lower() == ".zip" and name.name.endswith("_A.txt"):
        return read_tu_zip(path, path.stem)
    found = next((f for f in FORMATS if name.suffix.lower() in f.suffixes.split()), None)
    if (found is None or name.suffix == ".xml") and path.is_file():  # A pipe can be read once.
        with opened(path, "text") as file:
            start = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip().decode("latin-1")
        found = next((f for f in FORMATS if re.match(f.start, start, re.DOTALL)), found)
    if found is None:
        return None
    if found.read is None:
        raise DataError(
            f"{path} is {found.name}, and is not read; save the table as CSV or Parquet"
        )
    with parsing(path, found.name):
        return found.read(path, options)
