"""Keeps a live spawner for each root, and a live template for each spec that is forked."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine, Hashable

from sandbin._native import Launch, SpawnRequest
from sandbin.engine.host.host import Host
from sandbin.engine.sandbox.pidfd import make_channel
from sandbin.engine.sandbox.rootfs import Root
from sandbin.engine.sandbox.spawner import HasThreads, Spawner, SpawnerLost
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.verdict import Failure

_log = logging.getLogger("sandbin")

# Forks share their template's hash seed and address layout, so a template is renewed often.
_TEMPLATE_FORKS = 1000
_TEMPLATE_LIFETIME_S = 60
_TEMPLATE_START_TIMEOUT_S = 120
_RETRY_S = 10  # after a renewal has failed
_RETIREMENT_S = 5  # for a retired template to serve the requests that it already has


class TemplateUnavailable(Exception):
    """This interpreter cannot serve as a template."""


class TemplateDiffers(TemplateUnavailable):
    """The template's forks behave differently from the plain interpreter."""


class Spawners:
    def __init__(
        self, host: Host, test: Callable[[SandboxSpec, Spawner], Awaitable[str | None]]
    ) -> None:
        """`test` says how a new template differs from the plain interpreter, if it does."""
        self._test = test
        self._loop = asyncio.get_running_loop()
        self._host = host
        self._current: dict[Hashable, tuple[Spawner, float]] = {}
        self._starting: dict[Hashable, asyncio.Task[Spawner]] = {}
        self._all: set[Spawner] = set()
        self._retry_at: dict[Hashable, float] = {}
        self._bound: dict[Root, object] = {}
        self._closed = False

    async def for_root(self, root: Root) -> Spawner:
        spawner, _ = self._current.get(root, (None, 0))
        if spawner and spawner.alive:
            if self._bound[root] == root.identify_binds():
                return spawner
            spawner.retire()  # its root shows a folder that has been deleted
        return await asyncio.shield(self._start(root, lambda: self._launch(root)))

    async def template(self, spec: SandboxSpec) -> Spawner:
        template, born = self._current.get(spec, (None, 0))
        if template and template.alive:
            now = self._loop.time()
            is_old = template.sent > _TEMPLATE_FORKS or now > born + _TEMPLATE_LIFETIME_S
            if is_old and now >= self._retry_at.get(spec, 0):
                self._start(spec, lambda: self._launch_template(spec))
            return template
        return await asyncio.shield(self._start(spec, lambda: self._launch_template(spec)))

    def stop_template(self, spec: SandboxSpec) -> None:
        """Ends the spec's template, if it has one. Its forks go on."""
        if starting := self._starting.get(spec):
            starting.add_done_callback(lambda _: self.stop_template(spec))
        self._retry_at.pop(spec, None)
        if spec in self._current:
            self._current.pop(spec)[0].close()

    def stop_spawner(self, root: Root) -> None:
        """Ends the root's templates, and its spawner once that has no sandbox left."""
        for key in [*self._current, *self._starting]:
            if isinstance(key, SandboxSpec) and key.root is root:
                self.stop_template(key)
        if starting := self._starting.get(root):
            starting.add_done_callback(lambda _: self.stop_spawner(root))
        elif self._bound.pop(root, None) is not None and root in self._current:
            self._current.pop(root)[0].retire()

    def _start(
        self, key: Hashable, launch: Callable[[], Coroutine[None, None, Spawner]]
    ) -> asyncio.Task[Spawner]:
        if self._closed:
            raise SpawnerLost
        if key not in self._starting:
            task = self._starting[key] = self._loop.create_task(self._replace(key, launch))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return self._starting[key]

    async def _replace(
        self, key: Hashable, launch: Callable[[], Coroutine[None, None, Spawner]]
    ) -> Spawner:
        try:
            spawner = await launch()
        except TemplateDiffers:
            if key in self._current:  # the next run then logs why, and uses no template
                self._loop.call_later(_RETIREMENT_S, self._current.pop(key)[0].close)
            raise
        except Exception as error:
            if key in self._current and self._current[key][0].alive and not self._closed:
                _log.warning("a template could not be renewed, so the old one goes on: %s", error)
                self._retry_at[key] = self._loop.time() + _RETRY_S
            raise
        finally:
            del self._starting[key]
        if key in self._current and self._current[key][0].alive:
            self._loop.call_later(_RETIREMENT_S, self._current[key][0].close)
        self._current[key] = spawner, self._loop.time()
        return spawner

    def _keep(self, spawner: Spawner) -> Spawner:
        self._all = {other for other in self._all if not other.gone.is_set()} | {spawner}
        if self._closed:
            spawner.close()
        return spawner

    async def _launch(self, root: Root) -> Spawner:
        hierarchies = self._host.cgroups.fds if self._host.cgroups else []
        self._bound[root] = root.identify_binds()
        spawner = self._keep(await Spawner.launch(root, hierarchies, not self._host.uid_allocator))
        await spawner.ready()
        return spawner

    async def _launch_template(self, spec: SandboxSpec) -> Spawner:
        parent = await self.for_root(spec.root)
        environment = {**spec.environment, "SANDBIN_TEMPLATE": " ".join(spec.preload)}
        request = SpawnRequest(
            Launch.TEMPLATE, spec.argv, environment, stack_bytes=spec.limits.stack_bytes
        )
        with contextlib.ExitStack() as stack:
            output, output_end = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
            stack.callback(os.close, output)
            with contextlib.ExitStack() as sending:
                sending.callback(os.close, output_end)
                ours, theirs = make_channel()
                sending.callback(os.close, theirs)
                template = self._keep(Spawner(ours))
                template.parent, template.on_close = parent, parent.hold()
                template.on_first_report = parent.expect_answer(template.close)
                try:
                    await parent.send(request, [theirs, output_end])
                except BaseException:
                    template.on_first_report()
                    template.close()
                    raise
            try:
                async with asyncio.timeout(_TEMPLATE_START_TIMEOUT_S):
                    await template.ready()
            except HasThreads as why:
                raise TemplateDiffers(str(why)) from None
            except (Failure, TimeoutError) as failure:
                template.close()
                detail = ""
                with contextlib.suppress(BlockingIOError):
                    detail = os.read(output, 65536).decode(errors="replace").strip()
                if not detail and isinstance(failure, Failure):
                    raise
                raise TemplateUnavailable(detail or "it did not start in time") from None
        try:
            if difference := await self._test(spec, template):
                raise TemplateDiffers(f"in a fork, {difference}")
        except BaseException:
            template.close()
            raise
        return template

    async def close(self) -> None:
        self._closed = True
        for spawner in self._all:
            spawner.close()
        for key, starting in self._starting.items():
            if isinstance(key, SandboxSpec):
                starting.cancel()  # its self-test would wait for sandboxes that have been ended
        await asyncio.gather(*self._starting.values(), return_exceptions=True)
        for spawner in self._all:
            await spawner.gone.wait()
