import java.util.Collections;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorAdded;

/** A Spark job with one task in each executor. Its arguments are a folder and their number. */
public final class SparkStart extends SparkListener {
  private static volatile String marks;

  public static void main(String[] args) {
    String folder = args[0];
    int executors = Integer.parseInt(args[1]);
    marks = folder;
    SparkConf conf = new SparkConf().set("spark.extraListeners", SparkStart.class.getName());
    try (JavaSparkContext spark = new JavaSparkContext(conf)) {
      spark.parallelize(Collections.nCopies(executors, 0), executors).foreach(it -> Marks.meet(folder, executors));
    }
  }

  @Override
  public void onExecutorAdded(SparkListenerExecutorAdded event) {
    if (!event.executorId().equals("driver")) {
      Marks.leave(marks, "running", event.time());
    }
  }
}
