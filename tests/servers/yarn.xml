<!-- Names what YARN's ResourceManager needs beyond hadoop.xml. Only benchmarks start it. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>clew</groupId>
  <artifactId>bench-yarn</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-yarn-server-timelineservice</artifactId>
      <version>3.5.0</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
