package org.apache.iceberg.rest;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/**
 * RESTCatalogServer has no setting for its address, so this serves its servlet and adapter on
 * loopback. It reads the same CATALOG_* variables, and is in this package to reach those classes.
 */
public class LoopbackCatalogServer {
  public static void main(String[] arguments) throws Exception {
    Map<String, String> settings = RCKUtils.environmentCatalogConfig();
    var catalog = CatalogUtil.buildIcebergCatalog("peer", settings, new Configuration());
    var adapter =
        new RESTServerCatalogAdapter(new RESTCatalogServer.CatalogContext(catalog, settings));
    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(adapter), "/*");

    int port = Integer.parseInt(arguments[0]);
    var server = new Server(new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    server.setHandler(routes);
    server.start();
    server.join();
  }
}
