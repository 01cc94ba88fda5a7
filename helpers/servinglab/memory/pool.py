"""How vLLM cuts the cache into blocks, and how many of them a request holds."""

from dataclasses import dataclass

from servinglab.memory.attention import CHUNKED, SLIDING, STATE, Attention

# With prefix caching, a linear-attention layer holds its running state and one saved copy.
STATE_BLOCKS = 2


def blocks_needed(tokens: int, block_size: int) -> int:
    return -(-tokens // block_size)


@dataclass(frozen=True)
class Pool:
    """Layers of one kind are put in groups of equal size. A block serves one group."""

    attention: Attention
    layer_bytes: int
    block_size: int
    tokens_in_flight: int  # A windowed layer also holds the tokens that are being computed.

    @property
    def group_size(self) -> int:
        counts = self.attention.layer_kinds.values()
        return max(counts) if max(counts) < 1.5 * min(counts) else min(counts)

    @property
    def groups(self) -> dict[str, int]:
        kinds = self.attention.layer_kinds
        return {kind: -(-count // self.group_size) for kind, count in kinds.items()}

    @property
    def padding_layers(self) -> int:
        """A kind's last group may be part empty, and takes whole blocks all the same."""
        return sum(self.groups.values()) * self.group_size - self.attention.layers

    @property
    def block_bytes(self) -> int:
        return self.group_size * self.layer_bytes * self.block_size

    def tokens(self, kv_bytes: int) -> int:
        """The capacity if every layer kept every token."""
        return kv_bytes // self.block_bytes // sum(self.groups.values()) * self.block_size

    def concurrency(self, kv_bytes: int, length: int) -> float:
        """Return the figure that vLLM logs as "Maximum concurrency"."""
        return kv_bytes // self.block_bytes / self.request_blocks(length)

    def users(self, kv_bytes: int, length: int) -> int:
        """Count the whole requests that fit. vLLM keeps one block that none of them can use."""
        return max(0, kv_bytes // self.block_bytes - 1) // self.request_blocks(length)

    def least_bytes(self, length: int) -> int:
        """The smallest cache that the server starts with."""
        return (self.request_blocks(length) + 1) * self.block_bytes

    def request_blocks(self, length: int) -> int:
        return sum(count * self._group_blocks(kind, length) for kind, count in self.groups.items())

    def _group_blocks(self, kind: str, length: int) -> int:
        window = self.attention.window
        if kind == SLIDING and window:  # One more, because a window may start inside a block.
            held = min(length, window - 1 + self.tokens_in_flight)
            return blocks_needed(held, self.block_size) + 1
        if kind == CHUNKED and window:
            return blocks_needed(min(length, window + self.tokens_in_flight), self.block_size)
        if kind == STATE and self.attention.delta_net:
            return STATE_BLOCKS
        return blocks_needed(length, self.block_size)
