import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.function.Supplier;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.placement.ApplicationPlacementContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.UpdatedContainerInfo;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ContainerUpdates;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptRemovedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppRemovedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeUpdateSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.util.Records;

/**
 * The base case of bench/placements.rs, for YARN's schedulers. Its arguments are the policy, the
 * number of nodes and apps, and the seconds of a span. It prints the placements a second of the span
 * after the one that warms up, and the percentage of CPUs in use.
 */
public final class Placements {
  private static final int NODE_CPUS = 32;
  private static final int NODES_PER_RACK = 40;
  private static final int WIDEST_APP = 31;
  private static final int ENDS_PER_TURN = 64;
  private static final int TURNS_PER_APP = 16;
  /** The Fair Scheduler's default, in nanoseconds. */
  private static final long UPDATE_INTERVAL = 500_000_000;
  private static final Priority PRIORITY = Priority.newInstance(0);

  private final Random random = new Random(1);
  private final Rig rig;
  private final List<Node> nodes = new ArrayList<>();
  private final List<Master> apps = new ArrayList<>();
  private final Map<ApplicationAttemptId, Master> masters = new HashMap<>();
  private final List<Container> running = new ArrayList<>();
  /** Only those with news send a heartbeat, and they send it at once. */
  private final Set<Node> nodesWithNews = new LinkedHashSet<>();
  private final Set<Master> mastersWithNews = new LinkedHashSet<>();
  private int submitted;
  private long placements;
  private long spent;
  private long updated;

  private static final class Node {
    RMNode standIn;
    List<ContainerStatus> started = new ArrayList<>();
    List<ContainerStatus> ended = new ArrayList<>();

    List<UpdatedContainerInfo> news() {
      UpdatedContainerInfo news = new UpdatedContainerInfo(started, ended, List.of());
      started = new ArrayList<>();
      ended = new ArrayList<>();
      return List.of(news);
    }
  }

  private static final class Master {
    ApplicationAttemptId id;
    Resource size;
    boolean local;
    /** Containers that it has not asked for yet, and those that it has and waits for. */
    int owed;
    int waiting;
    long requests;
  }

  private Placements(boolean fair) throws Throwable {
    rig = new Rig(fair, event -> {
      if (event instanceof RMAppAttemptEvent it && it.getType() == RMAppAttemptEventType.CONTAINER_ALLOCATED) {
        mastersWithNews.add(masters.get(it.getApplicationAttemptId()));
      }
    });
  }

  public static void main(String[] args) throws Throwable {
    // The ResourceManager's threads would keep the JVM alive.
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    Placements world = new Placements(args[0].equals("fair"));
    int size = Integer.parseInt(args[1]);
    long span = (long) (Double.parseDouble(args[2]) * 1e9);
    world.fill(size);
    world.churn(span);
    double rate = world.churn(span);
    long cpus = world.running.stream().mapToLong(it -> it.getResource().getVirtualCores()).sum();
    System.out.println(rate + " " + 100.0 * cpus / size / NODE_CPUS);
    System.exit(0);
  }

  private void fill(int size) throws Exception {
    for (int number = 0; number < size; number++) {
      addNode(number);
    }
    rig.addQueues();
    for (int number = 0; number < size; number++) {
      apps.add(submit());
    }
    turn();
    update();
    nodesWithNews.addAll(nodes);
    while (!nodesWithNews.isEmpty() || !mastersWithNews.isEmpty()) {
      turn();
    }
  }

  private double churn(long span) {
    long before = placements;
    long began = spent;
    for (int turn = 0; spent - began < span; turn++) {
      for (int ends = Math.min(ENDS_PER_TURN, running.size()); ends > 0; ends--) {
        end(random.nextInt(running.size()));
      }
      if (turn % TURNS_PER_APP == 0) {
        replaceAnApp();
      }
      if (spent - updated >= UPDATE_INTERVAL) {
        update();
      }
      turn();
    }
    return (placements - before) * 1e9 / (spent - began);
  }

  private void turn() {
    List<Node> beating = List.copyOf(nodesWithNews);
    nodesWithNews.clear();
    timed(() -> beating.forEach(node -> rig.scheduler.handle(new NodeUpdateSchedulerEvent(node.standIn))));
    List<Master> calling = List.copyOf(mastersWithNews);
    mastersWithNews.clear();
    List<Container> granted = new ArrayList<>();
    // Each takes its grants before it asks, as YARN's count of what an app waits for is absolute.
    timed(() -> calling.forEach(master -> {
      List<Container> grants = allocate(master, List.of());
      master.waiting -= grants.size();
      granted.addAll(grants);
    }));
    List<List<ResourceRequest>> asks = calling.stream().map(this::asks).toList();
    timed(() -> {
      for (int at = 0; at < calling.size(); at++) {
        if (!asks.get(at).isEmpty()) {
          allocate(calling.get(at), asks.get(at));
        }
      }
    });
    placements += granted.size();
    running.addAll(granted);
    for (Container it : granted) {
      Node node = nodeOf(it);
      node.started.add(ContainerStatus.newInstance(it.getId(), ContainerState.RUNNING, "", 0));
      // A full node's news can wait, which spares the scheduler a search in vain.
      if (rig.scheduler.getNodeReport(it.getNodeId()).getAvailableResource().getVirtualCores() == 0) {
        nodesWithNews.remove(node);
      }
    }
  }

  private List<Container> allocate(Master master, List<ResourceRequest> asks) {
    return rig.scheduler.allocate(master.id, asks, null, List.of(), null, null, new ContainerUpdates()).getContainers();
  }

  private List<ResourceRequest> asks(Master master) {
    List<ResourceRequest> asks = new ArrayList<>();
    master.waiting += master.owed;
    if (!master.local && master.owed > 0) {
      asks.add(ResourceRequest.newInstance(PRIORITY, ResourceRequest.ANY, master.size, master.waiting));
    }
    for (; master.local && master.owed > 0; master.owed--) {
      Set<String> places = new LinkedHashSet<>(List.of(ResourceRequest.ANY));
      random.ints(3, 0, nodes.size()).forEach(node -> places.addAll(List.of("n" + node, rack(node))));
      master.requests++;
      places.forEach(place -> asks.add(ResourceRequest.newBuilder().priority(PRIORITY).resourceName(place)
          .capability(master.size).allocationRequestId(master.requests).build()));
    }
    master.owed = 0;
    return asks;
  }

  private void end(int at) {
    Container container = running.get(at);
    running.set(at, running.get(running.size() - 1));
    running.remove(running.size() - 1);
    nodeOf(container).ended.add(ContainerStatus.newInstance(container.getId(), ContainerState.COMPLETE, "", 0));
    Master master = masters.get(container.getId().getApplicationAttemptId());
    if (master != null) {
      master.owed++;
      mastersWithNews.add(master);
    }
  }

  private Node nodeOf(Container container) {
    Node node = nodes.get(container.getNodeId().getPort());
    nodesWithNews.add(node);
    return node;
  }

  private void replaceAnApp() {
    Master old = apps.set(random.nextInt(apps.size()), submit());
    timed(() -> {
      rig.scheduler.handle(new AppAttemptRemovedSchedulerEvent(old.id, RMAppAttemptState.KILLED, false));
      rig.scheduler.handle(new AppRemovedSchedulerEvent(old.id.getApplicationId(), RMAppState.KILLED));
    });
    mastersWithNews.remove(masters.remove(old.id));
    for (int at = running.size() - 1; at >= 0; at--) {
      if (running.get(at).getId().getApplicationAttemptId().equals(old.id)) {
        end(at);
      }
    }
  }

  private void update() {
    if (rig.scheduler instanceof FairScheduler fair) {
      timed(fair::update);
    }
    updated = spent;
  }

  private static String rack(int node) {
    return "/r" + node / NODES_PER_RACK;
  }

  private void addNode(int number) {
    Node node = new Node();
    NodeId id = NodeId.newInstance("n" + number, number);
    node.standIn = Rig.standIn(RMNode.class, Map.of(
        "getNodeID", id, "getHostName", id.getHost(), "getHttpAddress", id.toString(), "getRackName", rack(number),
        "getTotalCapability", Resource.newInstance(NODE_CPUS << 12, NODE_CPUS), "getState", NodeState.RUNNING,
        "getNodeLabels", Set.of(), "pullContainerUpdates", (Supplier<?>) node::news,
        "pullNewlyIncreasedContainers", List.of(), "isUpdatedCapability", false));
    nodes.add(node);
    rig.context.getRMNodes().put(id, node.standIn);
    rig.scheduler.handle(new NodeAddedSchedulerEvent(node.standIn));
  }

  private Master submit() {
    Master master = new Master();
    ApplicationId id = ApplicationId.newInstance(1, ++submitted);
    int size = random.nextInt(16);
    master.id = ApplicationAttemptId.newInstance(id, 1);
    master.size = Resource.newInstance(1024 + size / 4 * 4096, 1 + size % 4);
    master.local = random.nextInt(4) == 0;
    master.owed = 1 + random.nextInt(WIDEST_APP);
    masters.put(master.id, master);
    mastersWithNews.add(master);

    ApplicationSubmissionContext submission = Records.newRecord(ApplicationSubmissionContext.class);
    submission.setUnmanagedAM(true);
    RMAppAttempt attempt = Rig.standIn(RMAppAttempt.class, Map.of(
        "getSubmissionContext", submission, "getRMAppAttemptMetrics", new RMAppAttemptMetrics(master.id, rig.context)));
    rig.context.getRMApps().put(id, Rig.standIn(RMApp.class, Map.of(
        "getApplicationId", id, "getApplicationSubmissionContext", submission, "getCurrentAppAttempt", attempt,
        "getRMAppAttempt", attempt, "getAMResourceRequests", List.of(), "getApplicationSchedulingEnvs", Map.of())));
    String queue = Rig.queue(random.nextInt(Rig.LEAVES));
    timed(() -> {
      rig.scheduler.handle(new AppAddedSchedulerEvent(
          id, queue, "ann", false, null, PRIORITY, new ApplicationPlacementContext(queue)));
      rig.scheduler.handle(new AppAttemptAddedSchedulerEvent(master.id, false));
    });
    return master;
  }

  /** The thread's CPU time, which leaves out the collector's and the compiler's. */
  private void timed(Runnable work) {
    long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
    work.run();
    spent += ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - start;
  }
}
