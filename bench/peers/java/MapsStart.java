import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.NLineInputFormat;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;

/** A MapReduce job whose maps all run at once. Its arguments are a folder and their number,
 * and its settings are in job.xml. */
public final class MapsStart extends Mapper<Object, Object, Object, Object> {
  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    conf.set("bench.marks", args[0]);
    conf.addResource(new org.apache.hadoop.fs.Path("job.xml"));
    Path input = Files.writeString(Path.of(args[0], "input"), "map\n".repeat(Integer.parseInt(args[1])));
    Job job = Job.getInstance(conf);
    job.setJarByClass(MapsStart.class);
    job.setMapperClass(MapsStart.class);
    job.setNumReduceTasks(0);
    job.setInputFormatClass(NLineInputFormat.class);
    job.setOutputFormatClass(NullOutputFormat.class);
    NLineInputFormat.setInputPaths(job, input.toString());
    System.exit(job.waitForCompletion(false) ? 0 : 1);
  }

  @Override
  public void run(Context context) throws InterruptedException {
    String folder = context.getConfiguration().get("bench.marks");
    Marks.leave(folder, "running", System.currentTimeMillis());
    Marks.meet(folder, context.getConfiguration().getInt("mapreduce.job.maps", 0));
  }
}
