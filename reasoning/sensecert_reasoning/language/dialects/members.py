"""The constants that a domain line lists."""

from sensecert_reasoning.errors import require_at_most
from sensecert_reasoning.language.database import MAX_CONSTANTS
from sensecert_reasoning.language.grammar import Node
from sensecert_reasoning.language.sentences import SentenceReader, kind


class Members:
    """Reads the lists of one file, whose ranges share a limit."""

    def __init__(self) -> None:
        self._in_ranges = 0

    def read(self, nodes: list[Node], reader: SentenceReader) -> list[str]:
        constants: list[str] = []
        for index, node in enumerate(nodes):
            if kind(node) == "ELLIPSIS":
                constants += map(str, self._between(nodes[max(index - 1, 0) : index + 2 : 2], node, reader))
            else:
                constants.append(reader.constant(node))
        return constants

    def _between(self, ends: list[Node], ellipsis: Node, reader: SentenceReader) -> range:
        names = [reader.constant(end) for end in ends if kind(end) != "ELLIPSIS"]
        whole = [int(name) for name in names if name.removeprefix("-").isdecimal()]
        if len(whole) != 2 or whole[0] > whole[1]:
            raise reader.unexpected(ellipsis, "it between two rising whole numbers, as in {1, ..., 5}")
        self._in_ranges += whole[1] - whole[0] + 1
        require_at_most(MAX_CONSTANTS, self._in_ranges, "constants in ranges", reader.place(ellipsis))
        return range(whole[0] + 1, whole[1])


class ConstantReader(SentenceReader):
    """For places where no variable can stand, so that a name is a constant whatever its case."""

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text, source, {})

    def _is_variable(self, name: str) -> bool:
        return False
