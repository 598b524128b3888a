"""Drops a thread's older checkpoints through the public interface that every checkpointer has.

That interface can delete only a whole thread. So the checkpoints to keep are first stored under a spare thread id,
and moved back once the thread is deleted. `finish_move` completes a move that was interrupted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointMetadata, CheckpointTuple

from lg_compact.core.errors import CompactionError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.graph.checkpoint_rows import Change
from lg_compact.graph.langgraph_internals import DELTA_COUNTERS
from lg_compact.graph.threads import Graph, snapshot_of

_ROOT = ""


class History:
    """All the checkpoints of one thread, those of its subgraphs included."""

    def __init__(self, graph: Graph, thread_id: Any) -> None:
        self._graph, self._saver = graph, cast(BaseCheckpointSaver[Any], graph.checkpointer)
        self._thread_id, self._spare_id = thread_id, f"{thread_id}-lg_compact-erasing"

    def read(self, visit: Change) -> Flow[None]:
        """Call `visit` on every checkpoint's values, metadata and pending writes."""

        def show(saved: CheckpointTuple) -> None:
            """Call `visit` on one checkpoint's values, metadata and pending writes."""
            visit(saved.checkpoint["channel_values"])
            visit(dict(saved.metadata))
            for _, channel, value in saved.pending_writes or ():
                visit({channel: value})

        yield from self._for_each_checkpoint(self._thread_id, show)

    def keep_latest(self, change: Change) -> Flow[int]:
        """Replace the thread by its changed latest state, and that of each subgraph that keeps one.

        All other checkpoints and all pending writes are deleted. Returns how many checkpoints were dropped.
        """
        namespaces: list[str] = []
        yield from self._for_each_checkpoint(self._thread_id, lambda saved: namespaces.append(_namespace(saved)))
        # A namespace with a task's id in it served a single run of a subgraph, which is over.
        kept = []
        for namespace in {name for name in namespaces if ":" not in name}:
            kept.append((yield from self._standalone_latest(namespace, change)))
        yield from self._replace_thread(self._spare_id, kept)
        yield from self.finish_move()
        return len(namespaces) - len(kept)

    def finish_move(self) -> Flow[None]:
        """Replace the thread with the checkpoints that `keep_latest` put under a spare id, and delete the spare.

        A thread that has run since then is left as it is. If it was emptied first, this raises `CompactionError`.
        """
        spare: list[CheckpointTuple] = []
        yield from self._for_each_checkpoint(self._spare_id, spare.append)
        root = next((saved for saved in spare if _namespace(saved) == _ROOT), None)
        if root and (yield from self._is_current(root.checkpoint["id"])):
            yield from self._replace_thread(self._thread_id, spare)
        if spare:
            yield from self._delete_thread(self._spare_id)

    def _is_current(self, checkpoint_id: str) -> Flow[bool]:
        """Tell whether the thread has had no run since this checkpoint was put aside.

        Raises `CompactionError` if it was started again after an interrupted `erase` had emptied it.
        """
        latest = yield from self._get_checkpoint(_checkpoint_config(self._thread_id, _ROOT))
        if latest is None or latest.checkpoint["id"] <= checkpoint_id:
            return True
        if (yield from self._get_checkpoint(_checkpoint_config(self._thread_id, _ROOT, checkpoint_id=checkpoint_id))):
            return False
        raise CompactionError(
            f"The thread {self._thread_id!r} was started again after an interrupted erase() had emptied it. Its "
            f"earlier state is in the thread {self._spare_id!r}. Delete one of the two, and call erase() again."
        )

    def _standalone_latest(self, namespace: str, change: Change) -> Flow[CheckpointTuple]:
        """Return a namespace's latest checkpoint with `change` applied, in a form that needs no ancestor.

        Raises `CompactionError` for a subgraph whose state LangGraph cannot load.
        """
        config = _checkpoint_config(self._thread_id, namespace)
        saved = cast(CheckpointTuple, (yield from self._get_checkpoint(config)))
        values, metadata = saved.checkpoint["channel_values"], dict(saved.metadata)
        if metadata.pop(DELTA_COUNTERS, None) or namespace == _ROOT:
            try:
                state = (yield from snapshot_of(self._graph, config)).values
            except ValueError as error:  # LangGraph does not find a subgraph that a tool calls
                raise CompactionError(
                    f"The state of the subgraph {namespace!r} cannot be read without its older checkpoints, so no "
                    "checkpoint was changed. Use the checkpointer's delete_thread() to remove the whole thread."
                ) from error
            values = values | {key: state[key] for key in state.keys() & saved.checkpoint["channel_versions"]}
        checkpoint = saved.checkpoint.copy()
        checkpoint["channel_values"] = change(values)
        return saved._replace(checkpoint=checkpoint, metadata=cast(CheckpointMetadata, change(metadata)))

    def _replace_thread(self, thread_id: Any, checkpoints: Sequence[CheckpointTuple]) -> Flow[None]:
        """Delete a thread, and store these checkpoints under its id."""
        yield from self._delete_thread(thread_id)
        # The root goes last, so that a thread which has one is complete.
        for saved in sorted(checkpoints, key=_namespace, reverse=True):
            versions = saved.checkpoint["channel_versions"]
            given = (_checkpoint_config(thread_id, _namespace(saved)), saved.checkpoint, saved.metadata, versions)
            yield from wait_on(partial(self._saver.put, *given), partial(self._saver.aput, *given))

    def _for_each_checkpoint(self, thread_id: Any, visit: Callable[[CheckpointTuple], object]) -> Flow[None]:
        """Call `visit` on each checkpoint of a thread."""
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}

        def each() -> None:
            """Visit each checkpoint through the checkpointer's sync interface."""
            for saved in self._saver.list(config):
                visit(saved)

        async def aeach() -> None:
            """Visit each checkpoint through the checkpointer's async interface."""
            async for saved in self._saver.alist(config):
                visit(saved)

        return wait_on(each, aeach)

    def _get_checkpoint(self, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        """Load the checkpoint that `config` names, or None if there is none."""
        return wait_on(partial(self._saver.get_tuple, config), partial(self._saver.aget_tuple, config))

    def _delete_thread(self, thread_id: Any) -> Flow[None]:
        """Delete a thread from the checkpointer. Raises `CompactionError` if it cannot delete threads."""
        saver = self._saver
        try:
            yield from wait_on(partial(saver.delete_thread, thread_id), partial(saver.adelete_thread, thread_id))
        except NotImplementedError as error:
            raise CompactionError(
                f"{type(saver).__name__} cannot delete a thread, so its checkpoints still hold the text. "
                "Give it a delete_thread() method."
            ) from error


def _checkpoint_config(thread_id: Any, namespace: str, **more: str) -> RunnableConfig:
    """Return the config that names a thread's namespace, with any further `configurable` keys."""
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, **more}}


def _namespace(saved: CheckpointTuple) -> str:
    """Return a checkpoint's namespace, which is "" for the root graph."""
    return str(saved.config["configurable"].get("checkpoint_ns", _ROOT))
