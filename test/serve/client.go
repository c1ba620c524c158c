// Asks as Grafana does, and prints a line for each answer. test_clients.py reads them.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jackc/pgconn"
	"github.com/jackc/pgx/v4"
)

var background = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func show(name string, rows pgx.Rows) {
	found := []string{}
	for rows.Next() {
		for _, value := range must(rows.Values()) {
			found = append(found, fmt.Sprint(value))
		}
	}
	if failure, failed := rows.Err().(*pgconn.PgError); failed {
		found = []string{failure.Code}
	}
	fmt.Printf("%s: %s\n", name, strings.Join(found, " "))
}

func main() {
	connection := must(pgx.Connect(background, os.Args[1]))
	ask := func(name, query string, arguments ...any) {
		rows, _ := connection.Query(background, query, arguments...)
		show(name, rows)
	}
	ask("tables", `SELECT quote_ident(table_name) FROM information_schema.tables
		WHERE table_schema NOT IN ('information_schema', 'pg_catalog') ORDER BY 1`)
	ask("columns", `SELECT column_name::text, udt_name::text FROM information_schema.columns
		WHERE table_name = $1 AND table_schema = ANY (current_schemas(false))
		ORDER BY ordinal_position`, "m")
	const sum = "SELECT sum(v) FROM m WHERE d = $1"
	for device := 1; device <= 4; device++ {
		ask("sum", sum, device)
	}
	// A batch is sent whole, before any answer is read.
	batch := &pgx.Batch{}
	for device := 1; device <= 4; device++ {
		batch.Queue(sum, device)
	}
	results := connection.SendBatch(background, batch)
	for device := 1; device <= 4; device++ {
		show("sum", must(results.Query()))
	}
	must(0, results.Close())
	ask("verdict", "SELECT bulla.verdict()")
	copied := must(connection.PgConn().CopyTo(background, io.Discard, "COPY m TO STDOUT"))
	fmt.Println("copied:", copied.RowsAffected())
	ask("lie", "SELECT * FROM t")
}
