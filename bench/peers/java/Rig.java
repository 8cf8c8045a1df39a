import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ExecutionType;
import org.apache.hadoop.yarn.api.records.LogAggregationContext;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.AsyncDispatcher;
import org.apache.hadoop.yarn.event.Dispatcher;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.event.EventHandler;
import org.apache.hadoop.yarn.server.api.ContainerType;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.security.RMContainerTokenSecretManager;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;

/** One of YARN's schedulers, in a ResourceManager that is never started and that signs nothing. */
final class Rig {
  static final int LEAVES = 1000;
  private static final int BRANCHING = 10;
  private static final String CAPACITY = "yarn.scheduler.capacity.";

  final RMContext context;
  final ResourceScheduler scheduler;
  private final YarnConfiguration conf = new YarnConfiguration();
  private final Path allocations = Path.of("fair-scheduler.xml").toAbsolutePath();

  /** What the scheduler tells the rest of the ResourceManager goes to {@code listener} alone. */
  @SuppressWarnings("rawtypes")
  Rig(boolean fair, Consumer<Object> listener) throws Throwable {
    Files.writeString(allocations, "<allocations/>");
    conf.set(YarnConfiguration.RM_SCHEDULER, (fair ? FairScheduler.class : CapacityScheduler.class).getName());
    conf.set("yarn.scheduler.maximum-allocation-mb", "16384");
    conf.set("yarn.resourcemanager.work-preserving-recovery.enabled", "false");
    conf.set(CAPACITY + "schedule-asynchronously.enable", "false");
    conf.set("yarn.scheduler.fair.allocation.file", allocations.toString());
    // With assignmultiple, each heartbeat would end in a search of every app for one that fits a full node.
    conf.set("yarn.scheduler.fair.assignmultiple", "false");
    conf.set(CAPACITY + "resource-calculator", DominantResourceCalculator.class.getName());
    conf.set(CAPACITY + "maximum-applications", "100000000");
    conf.set(CAPACITY + "maximum-am-resource-percent", "1");
    conf.set(CAPACITY + "node-locality-delay", "0");
    conf.set(CAPACITY + "rack-locality-additional-delay", "0");
    conf.set(CAPACITY + "per-node-heartbeat.maximum-offswitch-assignments", "100");
    conf.set(CAPACITY + "root.queues", "default");
    conf.set(CAPACITY + "root.default.capacity", "100");
    ResourceManager manager = new ResourceManager() {
      @Override
      protected Dispatcher createDispatcher() {
        return new AsyncDispatcher() {
          @Override
          public EventHandler<Event> getEventHandler() {
            return listener::accept;
          }
        };
      }
    };
    manager.init(conf);
    context = manager.getRMContext();
    scheduler = manager.getResourceScheduler();
    context.getNMTokenSecretManager().rollMasterKey();
    MethodHandle setter = MethodHandles.privateLookupIn(RMContextImpl.class, MethodHandles.lookup())
        .findVirtual(RMContextImpl.class, "setContainerTokenSecretManager",
            MethodType.methodType(void.class, RMContainerTokenSecretManager.class));
    setter.invoke(context, new RMContainerTokenSecretManager(conf) {
      private final Token blank = Token.newInstance(new byte[0], "", new byte[0], "");

      @Override
      public Token createContainerToken(ContainerId id, int version, NodeId node, String user, Resource size,
          Priority priority, long time, LogAggregationContext logs, String label, ContainerType type,
          ExecutionType execution, long request, Set<String> tags) {
        return blank;
      }
    });
  }

  static String queue(int leaf) {
    return "root.q%d.q%d.q%d".formatted(leaf / BRANCHING / BRANCHING, leaf / BRANCHING % BRANCHING, leaf % BRANCHING);
  }

  /** Call it once the nodes have joined: each that joins makes a scheduler visit every queue. */
  void addQueues() throws IOException {
    String queues = children("root", 0, LEAVES);
    Files.writeString(allocations,
        "<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>" + queues + "</allocations>");
    conf.set(CAPACITY + "root.queues", conf.get(CAPACITY + "root.queues") + ",default");
    conf.set(CAPACITY + "root.default.capacity", "0w");
    scheduler.reinitialize(conf, context);
  }

  /** Sets the Capacity Scheduler's properties, and returns the Fair Scheduler's XML. */
  private String children(String parent, int first, int leaves) {
    StringBuilder xml = new StringBuilder();
    String[] names = new String[BRANCHING];
    int each = leaves / BRANCHING;
    for (int child = 0; child < BRANCHING; child++) {
      names[child] = "q" + child;
      String path = parent + "." + names[child];
      int weight = each == 1 ? 1 + (first + child) % 4 : 1;
      conf.set(CAPACITY + path + ".capacity", weight + "w");
      conf.set(CAPACITY + path + ".user-limit-factor", "-1");
      String below = each == 1 ? "" : children(path, first + child * each, each);
      xml.append("<queue name='%s'><weight>%d</weight>%s</queue>".formatted(names[child], weight, below));
    }
    conf.setStrings(CAPACITY + parent + ".queues", names);
    return xml.toString();
  }

  /** An object whose methods give these answers, or what a supplier among them gives, or else null. */
  static <T> T standIn(Class<T> type, Map<String, Object> answers) {
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (self, method, args) ->
        switch (method.getName()) {
          case "hashCode" -> System.identityHashCode(self);
          case "equals" -> self == args[0];
          default -> {
            Object answer = answers.get(method.getName());
            yield answer instanceof Supplier<?> supplier ? supplier.get() : answer;
          }
        }));
  }
}
