"""The parts of an xlsx file, as streams of XML elements.

openpyxl pads rows and columns up to the farthest cell, builds whole trees, and in its streaming mode shows
neither merged ranges nor formulas beside their values. So it serves only for dates and cell addresses.
"""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.parsers import expat

from openpyxl import styles, utils
from openpyxl.utils.escape import unescape

from zmixfw.tables import limits

CHUNK = 2**19  # more than the longest cell that a spreadsheet allows
MAX_DEPTH = 100
MAX_NAMES = 5000  # of tags and attributes
MAX_ENTRIES = 500_000  # elements in a part that holds no cells

# The parent's tag, the tag, the attributes and the text
Element = tuple[str, str, dict[str, str], str]


class Link(NamedTuple):
    kind: str
    part: str


class Workbook:
    def __init__(self, data: bytes) -> None:
        self.archive, self.n_bytes, self.n_elements = zipfile.ZipFile(io.BytesIO(data)), 0, 0
        self.measured: set[str] = set()
        main = {link.kind: link.part for link in self._links("").values()}["officeDocument"]
        links, self.epoch, self.recalculates = self._links(main), utils.datetime.WINDOWS_EPOCH, False
        self.sheets: dict[str, str] = {}
        for _, tag, attributes, _ in self._entries(main):
            if tag == "sheet":
                link = links[next(value for key, value in attributes.items() if key.endswith(":id"))]
                self.sheets |= {attributes["name"]: link.part} if link.kind == "worksheet" else {}
            if attributes.get("date1904") in ("1", "true"):
                self.epoch = utils.datetime.MAC_EPOCH
            self.recalculates |= attributes.get("fullCalcOnLoad") in ("1", "true")
        parts = {link.kind: link.part for link in links.values()}
        self.strings = self._strings(parts["sharedStrings"]) if "sharedStrings" in parts else []
        self.date_styles = self._date_styles(parts["styles"]) if "styles" in parts else {}

    def elements(self, part: str) -> Iterator[Element]:
        """Each element, as it ends."""
        self._measure(part)
        done: list[Element] = []
        path: list[tuple[str, dict[str, str]]] = [("", {})]
        text: list[str] = []

        def start(tag: str, attributes: dict[str, str]) -> None:
            path.append((tag.rpartition(":")[2] if ":" in tag else tag, attributes))
            text.clear()

        def end(_: str) -> None:
            tag, attributes = path.pop()
            done.append((path[-1][0], tag, attributes, "".join(text)))
            text.clear()

        def refuse(*_: Any) -> None:
            raise expat.ExpatError("it declares a document type")  # whose entities could expand

        names: dict[str, str] = {}
        parser = expat.ParserCreate(intern=names)
        parser.buffer_text, parser.CharacterDataHandler = True, text.append
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.StartDoctypeDeclHandler = refuse
        with self.archive.open(part) as stream:
            while chunk := stream.read(CHUNK // 8):
                parser.Parse(chunk)
                if len(path) > MAX_DEPTH or len(names) > MAX_NAMES:
                    raise expat.ExpatError("its XML is not that of a spreadsheet")
                yield from done
                done.clear()
        parser.Parse(b"", True)
        yield from done

    def date(self, number: float, style: str) -> str:
        try:
            return str(utils.datetime.from_excel(number, self.epoch, timedelta=self.date_styles[style]))
        except (OverflowError, ValueError):
            return "#VALUE!"

    def _measure(self, part: str) -> None:
        """Unpacking is far quicker than parsing, so a refusal comes early."""
        if part in self.measured:
            return
        self.measured.add(part)
        with self.archive.open(part) as stream:
            while chunk := stream.read(CHUNK):
                self.n_bytes += len(chunk)
                self.n_elements += max(chunk.count(b"<") - chunk.count(b"</"), chunk.count(b"=") // 3)
                limits.check("bytes", self.n_bytes)
                limits.check("XML elements", self.n_elements)
                if len(chunk) == CHUNK and b"<" not in chunk:
                    raise expat.ExpatError("it has a cell longer than a spreadsheet allows")

    def _entries(self, part: str) -> Iterator[Element]:
        for count, element in enumerate(self.elements(part)):
            if count > MAX_ENTRIES:
                raise expat.ExpatError(f"{part} has over {MAX_ENTRIES:,} entries")
            yield element

    def _links(self, part: str) -> dict[str, Link]:
        folder, name = posixpath.split(part)
        return {
            attributes["Id"]: Link(
                posixpath.basename(attributes["Type"]),
                posixpath.normpath(posixpath.join(folder, attributes["Target"])).lstrip("/"),
            )
            for _, tag, attributes, _ in self._entries(posixpath.join(folder, "_rels", f"{name}.rels"))
            if tag == "Relationship"
        }

    def _strings(self, part: str) -> list[str]:
        strings, runs, size = [], [], 0
        for parent, tag, _, text in self.elements(part):
            if tag == "t" and parent != "rPh":  # not a guide to pronunciation
                runs.append(text)
                limits.check("bytes of unpacked text", size := size + text_size(text))
            elif tag == "si":
                strings.append(unescaped("".join(runs)))
                runs = []
        return strings

    def _date_styles(self, part: str) -> dict[str, bool]:
        """The styles that show a number as a date or time, and whether it is a duration."""
        formats, keys = {str(key): code for key, code in styles.numbers.BUILTIN_FORMATS.items()}, []
        for parent, tag, attributes, _ in self._entries(part):
            if parent == "numFmts":
                formats[attributes["numFmtId"]] = attributes["formatCode"][:255]
            elif (parent, tag) == ("cellXfs", "xf"):
                keys.append(attributes.get("numFmtId"))
        dates = {
            key: bool(styles.numbers.is_timedelta_format(code))
            for key, code in formats.items()
            if styles.numbers.is_date_format(code)
        }
        return {str(place): dates[key] for place, key in enumerate(keys) if key in dates}


def unescaped(text: str) -> str:
    """A cell's text, which stores a character that XML cannot hold as in _x000D_."""
    if "_x" in text:
        text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "").strip()


def text_size(text: str) -> int:
    """The most room that it takes."""
    return len(text) * (1 if text.isascii() else 4)
