import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;

/** Tells the benchmark when things happened, by files named WHAT-MILLISECONDS-*. */
final class Marks {
  private Marks() {}

  static void leave(String folder, String what, long millis) {
    try {
      Files.createTempFile(Path.of(folder), what + "-" + millis + "-", "");
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Marks this JVM's start and waits for so many such marks, so that no JVM can serve twice. */
  static void meet(String folder, int count) throws InterruptedException {
    leave(folder, "started", ManagementFactory.getRuntimeMXBean().getStartTime());
    while (new File(folder).list((dir, name) -> name.startsWith("started")).length < count) {
      Thread.sleep(50);
    }
  }
}
