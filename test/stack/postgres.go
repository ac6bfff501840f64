package stack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// Settings are the lines of a server's configuration file.
type Settings map[string]string

var postgresDefaults = Settings{
	"listen_addresses":        "127.0.0.1",
	"unix_socket_directories": "",
	"wal_level":               "logical",
	"max_replication_slots":   "100",
	"max_wal_senders":         "100",
	"max_connections":         "400",
	"fsync":                   "off", // only a crash of the machine could tell, not one of the server
}

// PostgresOptions describe a new cluster. The zero value is ready for logical replication.
type PostgresOptions struct {
	Bin      string   // the folder of initdb; by default as $TEST_POSTGRES_BIN or $TEST_POSTGRES_VERSION say, or the newest installed
	Settings Settings // override the defaults
}

// Postgres is one cluster. It trusts every loopback connection, and its superuser is postgres.
// Only one goroutine at a time may start or stop it.
type Postgres struct {
	server
	Major int
	Port  int

	bin       string
	dir       string
	removeDir func()
	owner     *syscall.Credential // nil unless this process is root, which Postgres refuses to run as
}

// StartPostgres makes a cluster and waits until it takes connections.
func StartPostgres(options PostgresOptions) (*Postgres, error) {
	p, err := newPostgres(options.Bin)
	if err != nil {
		return nil, err
	}
	initdb := p.Command("initdb", "--pgdata", p.DataDir(), "--username=postgres", "--auth=trust",
		"--encoding=UTF8", "--locale=C", "--no-sync")
	if err := p.create(initdb, postgresDefaults, options.Settings); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func newPostgres(bin string) (p *Postgres, err error) {
	p = &Postgres{bin: bin}
	if p.bin == "" {
		if p.bin, err = defaultPostgresBin(); err != nil {
			return nil, err
		}
	}
	if p.Major, err = postgresMajor(p.bin); err != nil {
		return nil, err
	}
	if p.Port, err = FreePort(); err != nil {
		return nil, err
	}
	if p.owner, err = unprivilegedUser(); err != nil {
		return nil, err
	}
	if p.dir, p.removeDir, err = TempDir("postgres"); err != nil {
		return nil, err
	}
	p.logPath = filepath.Join(p.dir, "server.log")
	return p, p.giveToOwner(p.dir)
}

func unprivilegedUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, fmt.Errorf("no user to run Postgres as: %w", err)
		}
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (p *Postgres) giveToOwner(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

func (p *Postgres) create(fillDataDir *exec.Cmd, settings ...Settings) error {
	if err := runTool(fillDataDir); err != nil {
		return err
	}
	for _, layer := range settings {
		if err := p.Configure(layer); err != nil {
			return err
		}
	}
	return p.Start()
}

// Addr is the server's host and port.
func (p *Postgres) Addr() string { return loopback(p.Port) }

// URL connects to a database as the superuser.
func (p *Postgres) URL(database string) string { return PostgresURL(database, p.Addr()) }

// PostgresURL connects as the superuser through any addresses: a proxy, or a primary and its standby.
func PostgresURL(database string, addrs ...string) string {
	return "postgres://postgres@" + strings.Join(addrs, ",") + "/" + url.PathEscape(database) + "?sslmode=disable"
}

// DataDir is the cluster's PGDATA.
func (p *Postgres) DataDir() string { return filepath.Join(p.dir, "data") }

// Tool is the path of a program that comes with this server, such as psql or pg_dump.
func (p *Postgres) Tool(name string) string { return filepath.Join(p.bin, name) }

// Command prepares a Tool to run as the user who owns the data folder.
func (p *Postgres) Command(tool string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.Tool(tool), args...)
	cmd.Dir = p.dir
	cmd.Env = append(cmd.Environ(), "LC_ALL=C", "HOME="+p.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

// WriteFile puts a file that only the server can read in the data folder: pg_hba.conf, or a TLS key.
func (p *Postgres) WriteFile(name string, content []byte) error {
	path := filepath.Join(p.DataDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	return p.giveToOwner(path)
}

// Configure adds settings to postgresql.conf. They apply after Reload, or at the next Start.
func (p *Postgres) Configure(settings Settings) error {
	conf, err := os.ReadFile(filepath.Join(p.DataDir(), "postgresql.conf"))
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		conf = fmt.Appendf(conf, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	return p.WriteFile("postgresql.conf", conf)
}

// Reload makes the server read its configuration files again, and waits until new sessions see them.
func (p *Postgres) Reload() error {
	var before time.Time
	if err := p.queryRow("SELECT now() FROM pg_reload_conf()", &before); err != nil {
		return err
	}
	return p.AwaitTrue(fmt.Sprintf("SELECT pg_conf_load_time() >= '%s'", before.Format(time.RFC3339Nano)))
}

// Start starts a stopped server on its old port, and waits until it takes connections.
func (p *Postgres) Start() error {
	if err := p.launch(p.Command("postgres", "-D", p.DataDir(), "-p", strconv.Itoa(p.Port)), "QUIT"); err != nil {
		return err
	}
	return p.AwaitTrue("SELECT true")
}

// StopFast is pg_ctl stop -m fast. It fails if something holds the shutdown up beyond limit.
func (p *Postgres) StopFast(limit time.Duration) error {
	p.process.Signal(syscall.SIGINT)
	return p.AwaitStop(limit)
}

// BeginSmartShutdown is pg_ctl stop -m smart --no-wait: the server stops once its clients have disconnected.
func (p *Postgres) BeginSmartShutdown() { p.process.Signal(syscall.SIGTERM) }

// AwaitStop fails if something holds a shutdown up beyond limit.
func (p *Postgres) AwaitStop(limit time.Duration) error {
	select {
	case <-p.process.Exited():
		return nil
	case <-time.After(limit):
		return fmt.Errorf("postgres is still shutting down after %s", limit)
	}
}

// StopImmediate is pg_ctl stop -m immediate: a crash, which the next Start recovers from.
func (p *Postgres) StopImmediate() {
	if p.process != nil {
		p.process.Signal(syscall.SIGQUIT)
		p.process.Wait()
	}
}

// Close stops the server and removes its data.
func (p *Postgres) Close() {
	p.StopImmediate()
	p.removeDir()
}

// CreateDatabase takes options as SQL spells them, such as "ENCODING 'LATIN1'".
func (p *Postgres) CreateDatabase(name, options string) error {
	return p.Exec("postgres", "CREATE DATABASE "+pgx.Identifier{name}.Sanitize()+" TEMPLATE template0 "+options)
}

// Exec runs SQL as the superuser, on a connection of its own.
func (p *Postgres) Exec(database, sql string) error {
	return p.withConn(database, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	})
}

// AwaitTrue repeats a query on the database postgres until it returns true.
func (p *Postgres) AwaitTrue(sql string) error {
	return p.await("Postgres", func() error {
		var holds bool
		if err := p.queryRow(sql, &holds); err != nil || holds {
			return err
		}
		return fmt.Errorf("still false: %s", sql)
	})
}

func (p *Postgres) queryRow(sql string, into any) error {
	return p.withConn("postgres", func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, sql).Scan(into)
	})
}

func (p *Postgres) withConn(database string, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), startLimit)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.URL(database))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}
