"""An event loop on its own thread, which leaves no caller waiting when it fails or stops."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        self.fault: BaseException | None = None
        self._lock = threading.Lock()
        self._pending: dict[Future[Any], asyncio.Task[None] | None] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="pipeline", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Awaitable[T]], *arguments: object) -> Future[T]:
        """Start a coroutine, in the order of submission. Its future cannot be cancelled, but may be abandoned."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self.fault:
                future.set_exception(self.fault)
            else:
                self._pending[future] = None
                self._loop.call_soon_threadsafe(self._start, future, function, arguments)
        return future

    def fail(self, fault: BaseException) -> None:
        """Fail every future, pending and to come. The first fault stands."""
        with self._lock:
            if self.fault:
                return
            self.fault, pending, self._pending = fault, self._pending, {}
        for future in pending:
            future.set_exception(fault)

    def close(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self.fail(RuntimeError("the pipeline is closed"))
        asyncio.run_coroutine_threadsafe(self._finish(clean_up), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _start(self, future: Future[T], function: Callable[..., Awaitable[T]], arguments: tuple[object, ...]) -> None:
        with self._lock:
            if future in self._pending:
                self._pending[future] = self._loop.create_task(self._run(future, function(*arguments)))

    async def _run(self, future: Future[T], work: Awaitable[T]) -> None:
        try:
            result = await work
        except Exception as error:
            if self._claim(future):
                future.set_exception(error)
        else:
            if self._claim(future):
                future.set_result(result)

    def _claim(self, future: Future[Any]) -> bool:
        with self._lock:
            return self._pending.pop(future, None) is not None

    async def _finish(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await clean_up()
        await self._loop.shutdown_asyncgens()
