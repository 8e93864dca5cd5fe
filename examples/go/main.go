// Runs one shell command in a Firecracker-style guest, exactly once, across broken connections.
// docs/clients.md says how to generate the package guestd/v1.
package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "guestd/v1"
)

const (
	agentPort = 7070
	patience  = 30 * time.Second
)

// dial asks the hypervisor behind the Unix socket for the agent's port.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	if err = conn.SetDeadline(time.Now().Add(5 * time.Second)); err == nil {
		_, err = fmt.Fprintf(conn, "CONNECT %d\n", agentPort)
	}
	// One byte at a time: HTTP/2 may follow the reply in the same packet.
	reply, next := "", make([]byte, 1)
	for err == nil && len(reply) < 32 && !strings.HasSuffix(reply, "\n") {
		_, err = io.ReadFull(conn, next)
		reply += string(next)
	}
	if err != nil || !strings.HasPrefix(reply, "OK ") {
		conn.Close()
		return nil, fmt.Errorf("no agent on vsock port %d: reply %q, error %v", agentPort, reply, err)
	}
	return conn, conn.SetDeadline(time.Time{})
}

// awaitAgent returns once the agent answers, or fails when patience runs out.
func awaitAgent(conn *grpc.ClientConn) (*pb.InfoResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		info, err := pb.NewGuestClient(conn).Info(ctx, &pb.InfoRequest{}, grpc.WaitForReady(true))
		if status.Code(err) != codes.Unavailable {
			return info, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

type events interface{ Recv() (*pb.Event, error) }

// follow copies output until the result, and keeps in resume how far it has come.
func follow(stream events, resume *pb.AttachRequest) (*pb.Record, error) {
	for {
		event, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		switch event := event.Event.(type) {
		case *pb.Event_Started:
			resume.Id, resume.RunKey = event.Started.Id, event.Started.RunKey
		case *pb.Event_Stdout:
			_, err = os.Stdout.Write(event.Stdout.Data)
			resume.StdoutOffset = event.Stdout.NextOffset
		case *pb.Event_Stderr:
			_, err = os.Stderr.Write(event.Stderr.Data)
			resume.StderrOffset = event.Stderr.NextOffset
		case *pb.Event_Gap:
			err = fmt.Errorf("%d bytes of output are lost", event.Gap.Length)
		case *pb.Event_Result:
			return event.Result, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// run copies the command's output to ours, and returns its record.
func run(conn *grpc.ClientConn, command string) (*pb.Record, error) {
	info, err := awaitAgent(conn)
	if err != nil {
		return nil, err
	}
	checkpointTime := time.Now()
	random := make([]byte, 16)
	if _, err := rand.Read(random); err != nil {
		return nil, err
	}
	name := hex.EncodeToString(random)
	start := &pb.RunRequest{Id: name, LeaseId: name, Command: command}
	resume := &pb.AttachRequest{LeaseId: name, Reclaim: true}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for exec := pb.NewExecClient(conn); ; {
		var stream events
		var record *pb.Record
		if resume.Id == "" {
			stream, err = exec.Run(ctx, start)
		} else {
			stream, err = exec.Attach(ctx, resume)
		}
		if err == nil {
			record, err = follow(stream, resume)
		}
		if err != io.EOF && status.Code(err) != codes.Unavailable {
			return record, err
		}
		if _, err := awaitAgent(conn); err != nil {
			return nil, fmt.Errorf("lost the agent; look up command %s later: %w", name, err)
		}
		// The first attempt may have arrived. With this guard the agent joins it, or refuses if it
		// cannot tell; it never runs the command twice.
		elapsed := durationpb.New(time.Since(checkpointTime))
		start.Retry = &pb.RetryGuard{Checkpoint: info.Checkpoint, Elapsed: elapsed}
	}
}

func fail(cause ...interface{}) {
	fmt.Fprintln(os.Stderr, cause...)
	os.Exit(125)
}

func main() {
	if len(os.Args) != 3 {
		fail("usage: orchestrator VSOCK_SOCKET COMMAND")
	}
	// Come back within the agent's lease of 10 seconds.
	redial := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}
	conn, err := grpc.Dial("passthrough:///localhost",
		grpc.WithInsecure(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return dial(ctx, os.Args[1])
		}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(12<<20)))
	if err != nil {
		fail(err)
	}
	record, err := run(conn, os.Args[2])
	if err != nil {
		fail(err)
	}
	if record.Outcome != pb.Outcome_EXITED {
		fail(record.Outcome, record.Error)
	}
	os.Exit(int(record.GetExitCode()))
}
