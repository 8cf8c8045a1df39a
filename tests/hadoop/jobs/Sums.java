import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A Flink job whose records cross between its TaskManagers. */
public class Sums {
  public static void main(String[] args) throws Exception {
    var flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.fromSequence(0, 2999).keyBy(number -> number % 3).reduce(Long::sum).print();
    flink.execute("sums");
  }
}
