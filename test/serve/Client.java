import java.io.StringWriter;
import java.sql.*;
import java.util.ArrayList;
import org.postgresql.PGConnection;

/** Asks as DBeaver and Metabase do, and prints a line for each answer. test_clients.py reads them. */
public class Client {
    static void show(String name, ResultSet rows, String... columns) throws SQLException {
        var found = new ArrayList<String>();
        while (rows.next())
            for (String column : columns)
                found.add(rows.getString(column));
        System.out.println(name + ": " + String.join(" ", found));
    }

    static void fail(String name, Statement statement, String query) {
        try {
            statement.executeQuery(query);
        } catch (SQLException error) {
            System.out.println(name + ": " + error.getSQLState());
        }
    }

    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            DatabaseMetaData catalogue = connection.getMetaData();
            String[] kinds = {"TABLE", "VIEW", "FOREIGN TABLE", "PARTITIONED TABLE"};
            show("tables", catalogue.getTables(null, null, "%", kinds), "TABLE_NAME");
            show("columns", catalogue.getColumns(null, "public", "m", "%"), "COLUMN_NAME", "TYPE_NAME");
            show("keys", catalogue.getPrimaryKeys(null, "public", "m"), "COLUMN_NAME");
            show("indexes", catalogue.getIndexInfo(null, "public", "m", false, true), "INDEX_NAME");
            show("references", catalogue.getImportedKeys(null, "public", "m"), "FK_NAME");

            // From its fifth run on, the statement is prepared on the server and its rows are binary.
            PreparedStatement sum = connection.prepareStatement("SELECT sum(v) FROM m WHERE d = ?");
            for (int run = 0; run < 8; run++) {
                sum.setInt(1, run % 4 + 1);
                show("sum", sum.executeQuery(), "sum");
            }
            Statement statement = connection.createStatement();
            show("verdict", statement.executeQuery("SELECT bulla.verdict()"), "verdict");
            var copied = new StringWriter();
            var copier = connection.unwrap(PGConnection.class).getCopyAPI();
            System.out.println("copied: " + copier.copyOut("COPY m TO STDOUT", copied));
            fail("lie", statement, "SELECT * FROM t");
            statement.setQueryTimeout(1);
            fail("cancelled", statement, "SELECT pg_sleep(60) FROM m");

            connection.setAutoCommit(false);
            connection.setReadOnly(true);
            var cursors = new ArrayList<ResultSet>();
            for (String order : new String[] {"ts, d", "ts DESC, d DESC"}) {
                Statement paged = connection.createStatement();
                paged.setFetchSize(50);
                cursors.add(paged.executeQuery("SELECT v FROM m ORDER BY " + order));
            }
            long products = 0;
            while (cursors.get(0).next() && cursors.get(1).next())
                products += cursors.get(0).getLong(1) * cursors.get(1).getLong(1);
            System.out.println("products: " + products);
        }
    }
}
