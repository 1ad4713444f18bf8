<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: it names Trino's server and its Iceberg plug-in. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>carbon</groupId>
  <artifactId>trino</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>io.trino</groupId>
      <artifactId>trino-server-core</artifactId>
      <version>476</version>
      <type>tar.gz</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>io.trino</groupId>
      <artifactId>trino-iceberg</artifactId>
      <version>476</version>
      <type>zip</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
