<!-- Names the jars that hold HDFS's servers and its shell. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>clew</groupId>
  <artifactId>test-servers</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-minicluster</artifactId>
      <version>3.5.0</version>
    </dependency>
  </dependencies>
</project>
