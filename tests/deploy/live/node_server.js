// A small node-opcua server on 127.0.0.1. Each line of stdin is a command, and gets one of stdout.
const path = require("node:path");
const readline = require("node:readline");

require("node:os").hostname = () => "localhost"; // or node-opcua would look the name up
console.log = console.error;
const opcua = require("node-opcua");

const answer = (value) => process.stdout.write(JSON.stringify(value ?? null) + "\n");
const store = (name) =>
  new opcua.OPCUACertificateManager({
    rootFolder: path.join(process.argv[2], name),
    automaticallyAcceptUnknownCertificate: false,
  });

async function main() {
  const server = new opcua.OPCUAServer({
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    port: 0,
    registerServerMethod: opcua.RegisterServerMethod.HIDDEN,
    serverCertificateManager: store("server"),
    userCertificateManager: store("users"),
    serverCapabilities: { operationLimits: { maxNodesPerRead: 4, maxNodesPerWrite: 2 } },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const namespace = space.getOwnNamespace();
  const find = (name) => space.findNode(`ns=1;s=${name}`);
  const commands = {
    add({ name, type = "Double", range, history }) {
      const options = {
        organizedBy: space.rootFolder.objects,
        browseName: name,
        nodeId: `s=${name}`,
        dataType: type,
      };
      const limits = range && { low: range[0], high: range[1] };
      const node = limits
        ? namespace.addAnalogDataItem({
            ...options,
            engineeringUnitsRange: limits,
            instrumentRange: limits,
          })
        : namespace.addVariable(options);
      if (history) space.installHistoricalDataNode(node);
    },
    set({ samples }) {
      for (const [name, value, time] of samples) {
        find(name).setValueFromSource({ dataType: "Double", value }, opcua.StatusCodes.Good, new Date(time));
      }
    },
    get({ name }) {
      const { value, statusCode } = find(name).readValue();
      return [value.value, statusCode.name];
    },
    slow({ name, seconds }) {
      const node = find(name);
      const read = node._historyRead;
      node._historyRead = (...given) => setTimeout(() => read.apply(node, given), 1000 * seconds);
    },
    async trust({ file }) {
      await server.serverCertificateManager.trustCertificate(require("node:fs").readFileSync(file));
    },
  };
  await server.start();
  answer({ port: server.endpoints[0].port, certificate: server.certificateFile });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    answer(await commands[request.command](request));
  }
  process.exit();
}

main();
