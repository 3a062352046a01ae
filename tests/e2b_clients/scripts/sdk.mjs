// Runs the part that the argument names, and prints what it saw as JSON.
import { createHash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { Sandbox } from "e2b";

const failureOf = (promise) => promise.then(() => ({ name: "no failure" }), (error) => error);
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

async function until(condition) {
  for (const end = Date.now() + 30_000; !condition(); await sleep(10)) {
    if (Date.now() > end) throw new Error(`never true: ${condition}`);
  }
}

async function commands({ commands }) {
  let streamed = "";
  const command = await commands.run('echo ready $A; read line; echo got "$line"; echo bye >&2', {
    background: true,
    stdin: true,
    onStdout: (text) => void (streamed += text),
  });
  await until(() => streamed.endsWith("\n"));
  const whileRunning = streamed;
  const listed = (await commands.list()).some(({ pid }) => pid === command.pid);
  await commands.sendStdin(command.pid, "é\n");
  const done = await command.wait();
  const failure = await failureOf(commands.run("exit 3"));
  const sleeper = await commands.run("sleep 99", { background: true });
  const killed = [await commands.kill(sleeper.pid)];
  await failureOf(sleeper.wait());
  killed.push(await commands.kill(sleeper.pid));
  return {
    whileRunning,
    listed,
    done: [done.exitCode, done.stdout, done.stderr],
    failure: [failure.name, failure.exitCode],
    late: (await failureOf(commands.run("sleep 99", { timeoutMs: 200 }))).name,
    killed,
  };
}

async function terminal({ pty }) {
  let screen = "";
  const onData = (bytes) => void (screen += Buffer.from(bytes));
  const shell = await pty.create({ cols: 80, rows: 24, onData });
  const type = (text) => pty.sendInput(shell.pid, Buffer.from(text));
  const sizes = () => screen.match(/\d+ \d+(?=\r\n)/g) ?? [];
  await type("stty size\n");
  await until(() => sizes().length);
  await pty.resize(shell.pid, { cols: 100, rows: 30 });
  await type("stty size; exit 7\n");
  const { exitCode } = await failureOf(shell.wait());
  return { sizes: sizes(), exitCode };
}

async function files({ files, commands }) {
  const big = randomBytes(20_000_000);
  await files.write("big", new Blob([big]));
  await files.write([{ path: "d/a.txt", data: "é" }]);
  await files.rename("d/a.txt", "d/b.txt");
  await files.makeDir("d/e");
  const events = new Set();
  const watch = await files.watchDir("d", ({ type, name }) => void events.add(`${type} ${name}`));
  await commands.run("echo > d/new; rm d/new");
  await until(() => events.has("remove new"));
  await watch.stop();
  return {
    size: (await files.getInfo("big")).size,
    sameInTheGuest: (await commands.run("sha256sum big")).stdout.startsWith(sha256(big)),
    sameWhenRead: big.equals(await files.read("big", { format: "bytes" })),
    listed: (await files.list("d")).map(({ path, type }) => [path, type]),
    text: await files.read("d/b.txt"),
    absent: (await failureOf(files.read("d/a.txt"))).name,
    watched: [...events],
  };
}

async function cells(sandbox) {
  const streamed = [];
  await sandbox.runCode("x = 41; print('set')", { onStdout: ({ line }) => streamed.push(line) });
  const plot = "import matplotlib.pyplot as p; p.plot([1, 4, 9]); p.title('Squares'); p.show()";
  const [{ png, chart }] = (await sandbox.runCode(plot)).results;
  const context = await sandbox.createCodeContext();
  return {
    streamed,
    value: (await sandbox.runCode("x + 1")).text,
    error: (await sandbox.runCode("1 / 0")).error.name,
    figure: [Buffer.from(png, "base64").toString("latin1", 1, 4), chart?.type, chart?.title],
    inAnotherContext: (await sandbox.runCode("x", { context })).error.name,
    javascript: (await sandbox.runCode("1 + 2", { language: "javascript" })).text,
  };
}

async function lifecycle(sandbox) {
  await sandbox.files.write("kept", "a file");
  await sandbox.runCode("x = 41");
  await sandbox.pause();
  const listed = await Sandbox.list({ query: { metadata: { part: "lifecycle" } } }).nextItems();
  const again = await Interpreter.connect(sandbox.sandboxId);
  const kept = [await again.files.read("kept"), (await again.runCode("x")).text];
  const running = [await again.isRunning()];
  await again.kill();
  running.push(await again.isRunning());
  return {
    paused: listed.map(({ state }) => state),
    kept,
    running,
    afterKill: (await failureOf(Sandbox.connect(sandbox.sandboxId))).name,
    wrongKey: (await failureOf(Sandbox.create({ apiKey: `e2b_${"f".repeat(40)}` }))).name,
  };
}

const part = process.argv[2];
const kind = ["cells", "lifecycle"].includes(part) ? Interpreter : Sandbox;
const sandbox = await kind.create({ envs: { A: "1" }, metadata: { part } });
try {
  console.log(JSON.stringify(await { commands, terminal, files, cells, lifecycle }[part](sandbox)));
} finally {
  await sandbox.kill();
}
