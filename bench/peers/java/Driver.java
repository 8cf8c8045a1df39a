import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.NMTokenCache;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;

/**
 * YARN's client at its fastest: a JVM that stays warm, and is itself the master of each app. It
 * prints a port, and there answers one line on each connection.
 */
public final class Driver {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();
  private static final ExecutorService LAUNCHERS = Executors.newFixedThreadPool(8);

  private final YarnConfiguration conf = new YarnConfiguration();
  private final YarnClient client = YarnClient.createYarnClient();
  private final long heartbeatMs = conf.getLong("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", 1000);
  private final long pollMs = conf.getLong("yarn.client.application-client-protocol.poll-interval-ms", 200);

  public static void main(String[] args) throws Exception {
    Driver driver = new Driver();
    driver.client.init(driver.conf);
    driver.client.start();
    try (ServerSocket server = new ServerSocket(0, 64, InetAddress.getLoopbackAddress())) {
      System.out.println(server.getLocalPort());
      while (true) {
        Socket socket = server.accept();
        THREADS.execute(() -> driver.serve(socket));
      }
    }
  }

  private void serve(Socket socket) {
    try (socket) {
      InputStreamReader reader = new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8);
      String[] words = new BufferedReader(reader).readLine().split(" ", 3);
      new PrintStream(socket.getOutputStream()).println(answer(words));
    } catch (Exception error) {
      error.printStackTrace();
    }
  }

  private long answer(String[] words) throws Exception {
    return switch (words[0]) {
      case "run" -> run(Integer.parseInt(words[1]), words[2]);
      case "nodes" -> client.getNodeReports(NodeState.RUNNING).size();
      case "apps" -> client.getApplications().size();
      case "live" -> client.getApplications(
          EnumSet.range(YarnApplicationState.NEW, YarnApplicationState.RUNNING)).size();
      case "submitted" -> client.getApplications().stream()
          .mapToLong(ApplicationReport::getStartTime).max().orElseThrow();
      default -> throw new IOException("no such request: " + words[0]);
    };
  }

  /** Runs an app of so many containers, and returns how many exited with 0. */
  private long run(int tasks, String command) throws Exception {
    ApplicationSubmissionContext app = client.createApplication().getApplicationSubmissionContext();
    app.setUnmanagedAM(true);
    app.setAMContainerSpec(launching(List.of()));
    ApplicationId id = client.submitApplication(app);
    Token<AMRMTokenIdentifier> token = client.getAMRMToken(id);
    while (token == null) {
      Thread.sleep(pollMs);
      token = client.getAMRMToken(id);
    }
    UserGroupInformation master = UserGroupInformation.createRemoteUser(id.toString());
    master.addToken(token);
    return master.doAs((PrivilegedExceptionAction<Long>) () -> master(tasks, command));
  }

  private long master(int tasks, String command) throws Exception {
    ApplicationMasterProtocol manager = ClientRMProxy.createRMProxy(conf, ApplicationMasterProtocol.class);
    manager.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance("", 0, ""));
    NMTokenCache tokens = new NMTokenCache();
    NMClient nodes = NMClient.createNMClient();
    nodes.setNMTokenCache(tokens);
    nodes.cleanupRunningContainersOnStop(false);
    nodes.init(conf);
    nodes.start();

    List<String> task = List.of(command + " 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr");
    List<ResourceRequest> asks = List.of(ResourceRequest.newInstance(
        Priority.newInstance(0), ResourceRequest.ANY, Resource.newInstance(1024, 1), tasks));
    List<Future<?>> launches = new ArrayList<>();
    List<ContainerStatus> ended = new ArrayList<>();
    int responseId = 0;
    while (true) {
      AllocateResponse news = manager.allocate(AllocateRequest.newInstance(responseId, 0, asks, List.of(), null));
      responseId = news.getResponseId();
      asks = List.of();
      news.getNMTokens().forEach(it -> tokens.setToken(it.getNodeId().toString(), it.getToken()));
      for (Container container : news.getAllocatedContainers()) {
        launches.add(LAUNCHERS.submit(() -> nodes.startContainer(container, launching(task))));
      }
      ended.addAll(news.getCompletedContainersStatuses());
      if (ended.size() >= tasks) {
        break;
      }
      Thread.sleep(heartbeatMs);
    }
    for (Future<?> launch : launches) {
      launch.get();
    }
    manager.finishApplicationMaster(
        FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.SUCCEEDED, "", ""));
    nodes.stop();
    RPC.stopProxy(manager);
    return ended.stream().filter(it -> it.getExitStatus() == 0).count();
  }

  private static ContainerLaunchContext launching(List<String> commands) {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), commands, Map.of(), null, Map.of());
  }
}
