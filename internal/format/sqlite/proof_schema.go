package sqlite

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"
)

// tableDef is a table that the proof covers: one with row IDs, and no constraint but a unique index.
type tableDef struct {
	root    uint32
	columns []columnDef
	indexes []*indexDef
}

type columnDef struct {
	name    string
	kind    columnKind
	indexed bool
}

// columnKind says what SQLite does to a value before it stores it.
type columnKind int

const (
	asGiven columnKind = iota
	asText
	asNumber
	// rowID is the row's ID under another name, and is stored as NULL.
	rowID
)

var columnKinds = map[string]columnKind{"": asGiven, "BLOB": asGiven, "TEXT": asText, "INT": asNumber, "INTEGER": asNumber}

// admits reports whether SQLite is sure to accept a stored value in the column.
func (c *columnDef) admits(v *Value) bool {
	switch v.Type {
	case Null:
		return true
	case Integer:
		return c.kind == asGiven || c.kind == asNumber
	case Text:
		return c.kind == asGiven || c.kind == asText || c.kind == asNumber && isNoNumber(v.Bytes)
	case Blob:
		return c.kind != rowID
	default:
		return false
	}
}

// isNoNumber goes by the first byte, which is enough for the names of keys.
func isNoNumber(text []byte) bool {
	return len(text) > 0 && (text[0] == '/' || 'A' <= text[0] && text[0] <= 'z')
}

// indexDef is an index of plain columns, in ascending order of their bytes.
type indexDef struct {
	root    uint32
	columns []int
	unique  bool
	// except lists the values for which a partial index leaves a row out, as it does for a NULL in their place.
	except []columnValue

	wanted, held digest
}

type columnValue struct {
	column int
	value  Value
}

// covers reports whether a row should have an entry.
func (ix *indexDef) covers(row []Value) bool {
	for i := range ix.except {
		e := &ix.except[i]
		if v := &row[e.column]; v.Type == Null || compare(v, &e.value) == 0 {
			return false
		}
	}
	return true
}

// define has SQLite say what the tables are, so that it has accepted the header and the schema, and its reading of
// them is the one that counts.
func (f *File) define(ctx context.Context) (tables []*tableDef, err error) {
	objects, walk, err := f.Schema(ctx)
	if err != nil {
		return nil, err
	}
	head := make([]byte, headerSize)
	if err := f.read(1, 0, head); err != nil {
		return nil, err
	}
	vacuums, utf8 := be.Uint32(head[52:]) != 0 || be.Uint32(head[64:]) != 0, be.Uint32(head[56:]) == 1
	if walk.Damaged > 0 || f.Truncated() || vacuums || !utf8 {
		return nil, errUnproven
	}
	d := definer{objects: map[string]Object{"sqlite_schema": {Table: true, Root: 1}}}
	for _, o := range objects {
		if _, twice := d.objects[o.Name]; twice {
			return nil, errUnproven
		}
		d.objects[o.Name] = o
	}
	refusal, err := f.ask(ctx, func(conn *sql.Conn) (err error) {
		d.conn = conn
		tables, err = d.tables(ctx, f.Pages)
		return err
	})
	if err != nil {
		return nil, err
	}
	return tables, provenIf(refusal == nil)
}

type definer struct {
	conn    *sql.Conn
	objects map[string]Object
}

// query returns the rows of a query. fields says where in a row each column goes.
func query[T any](ctx context.Context, conn *sql.Conn, fields func(*T) []any, text string, args ...any) (all []T, err error) {
	rows, err := conn.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return all, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// hidden matches what no pragma tells of a table, and the quotes that let a column be named like a keyword.
var hidden = regexp.MustCompile("(?i)check|collate|[\"'`[]")

func (d definer) tables(ctx context.Context, pages uint32) (tables []*tableDef, err error) {
	type listed struct {
		name  string
		plain bool
	}
	list, err := query(ctx, d.conn, func(l *listed) []any { return []any{&l.name, &l.plain} },
		"SELECT name, type = 'table' AND NOT wr AND NOT strict AND page_count = ? FROM pragma_table_list, pragma_page_count AS c "+
			"WHERE pragma_table_list.schema = 'main'", pages)
	if err != nil {
		return nil, err
	}
	for _, l := range list {
		o := d.objects[l.name]
		if !l.plain || !o.Table || hidden.MatchString(o.SQL) {
			return nil, errUnproven
		}
		t := &tableDef{root: o.Root}
		if t.columns, err = d.columns(ctx, l.name); err != nil {
			return nil, err
		}
		if err := d.addIndexes(ctx, t, l.name); err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

func (d definer) columns(ctx context.Context, table string) (columns []columnDef, err error) {
	type listed struct {
		name, declared string
		key, plain     bool
	}
	list, err := query(ctx, d.conn, func(l *listed) []any { return []any{&l.name, &l.declared, &l.key, &l.plain} },
		`SELECT name, upper(type), pk > 0, NOT "notnull" AND NOT hidden FROM pragma_table_xinfo(?) ORDER BY cid`, table)
	for _, l := range list {
		kind, known := columnKinds[l.declared]
		if !known || !l.plain {
			return nil, errUnproven
		}
		if l.key { // any other primary key has an index of its own, which addIndexes turns down
			kind = rowID
		}
		columns = append(columns, columnDef{name: l.name, kind: kind})
	}
	return columns, err
}

func (d definer) addIndexes(ctx context.Context, t *tableDef, table string) error {
	type listed struct {
		name                   string
		unique, partial, plain bool
		column, position       int
	}
	list, err := query(ctx, d.conn, func(l *listed) []any { return []any{&l.name, &l.unique, &l.partial, &l.plain, &l.column, &l.position} },
		`SELECT i.name, i."unique", i.partial, i.origin = 'c' AND c.cid >= 0 AND NOT c."desc" AND c.coll = 'BINARY', c.cid, c.seqno `+
			"FROM pragma_index_list(?) AS i, pragma_index_xinfo(i.name) AS c WHERE c.key ORDER BY i.seq, c.seqno", table)
	if err != nil {
		return err
	}
	var ix *indexDef
	for _, l := range list {
		o := d.objects[l.name]
		if l.position == 0 {
			ix = &indexDef{root: o.Root, unique: l.unique}
			t.indexes = append(t.indexes, ix)
		}
		if !l.plain || l.position == 0 && l.partial && !ix.parseWhere(o.SQL, t.columns) {
			return errUnproven
		}
		ix.columns, t.columns[l.column].indexed = append(ix.columns, l.column), true
	}
	return nil
}

var (
	partialIndex = regexp.MustCompile(`^CREATE [\w\s]+\([\w\s,]+\)\s*WHERE (.*)$`)
	unequal      = regexp.MustCompile(`^(\w+) != (?:0|'([a-z_]+)')$`)
)

// parseWhere understands the one kind of condition that kine has: columns that are not 0, or not some word.
func (ix *indexDef) parseWhere(definition string, columns []columnDef) bool {
	where := partialIndex.FindStringSubmatch(definition)
	if where == nil {
		return false
	}
	for term := range strings.SplitSeq(where[1], " AND ") {
		parts := unequal.FindStringSubmatch(term)
		if parts == nil {
			return false
		}
		e := columnValue{slices.IndexFunc(columns, func(c columnDef) bool { return c.name == parts[1] }), Value{Type: Integer}}
		if parts[2] != "" {
			e.value = Value{Type: Text, Bytes: []byte(parts[2])}
		}
		// SQLite converts a value that does not suit the column before it compares.
		if e.column < 0 || !columns[e.column].admits(&e.value) {
			return false
		}
		ix.except = append(ix.except, e)
	}
	return true
}
