// Package rpc has what both ends of the wire agree on: the list of methods, the headers, how to connect, and how errors travel.
package rpc

import (
	"strings"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Role is a set of rights. Each includes those before it.
type Role int

// The roles.
const (
	NoRole Role = iota
	ReadRole
	WriteRole
	AdminRole
	// NodeRole is that of another node of the cluster. No file of tokens gives it.
	NodeRole
)

// RoleNames has each role's name at its number.
var RoleNames = []string{"none", "read", "write", "admin", "node"}

func (r Role) String() string { return RoleNames[r] }

// Method says how clients and servers treat one RPC.
type Method struct {
	// Role is the least that its token needs.
	Role     Role
	Route    Route
	Retry    Retry
	Draining Draining
}

// Route says which node of a cluster runs a call. Any node takes any call.
type Route int

const (
	// ToCoordinator calls are forwarded to the coordinator of the table or namespace that they name.
	ToCoordinator Route = iota
	// ToOwner calls run on the node that takes them, which calls the buckets' owners. A client saves that hop if it can.
	ToOwner
	// Local calls run on the node that takes them, and no node is better than another.
	Local
)

// Retry says when a client sends a failed call again.
type Retry int

const (
	// IfNotStarted calls are sent again only if they have certainly had no effect.
	IfNotStarted Retry = iota
	// Repeat calls can be sent twice to no harm. A stream is repeated until its first reply.
	Repeat
	// ByCaller calls are left to their caller, which sends them again or does better to go on without.
	ByCaller
)

// Draining says what a server does with a call once it has begun to shut down.
type Draining int

const (
	// Refuse is for new work.
	Refuse Draining = iota
	// Accept is for calls that finish a client's scan or load. Shutdown waits for them.
	Accept
	// Ignore leaves a call to gRPC. Shutdown does not count it as work.
	Ignore
)

// methods lists every RPC that a server serves, by its full name or by that of its service.
var methods = map[string]Method{
	tarnv1.TableService_CreateTable_FullMethodName:    {Role: AdminRole},
	tarnv1.TableService_ListTables_FullMethodName:     {Role: ReadRole, Route: Local, Retry: Repeat},
	tarnv1.TableService_DescribeTable_FullMethodName:  {Role: ReadRole, Route: Local, Retry: Repeat},
	tarnv1.TableService_AlterTable_FullMethodName:     {Role: AdminRole},
	tarnv1.TableService_TruncateTable_FullMethodName:  {Role: AdminRole},
	tarnv1.TableService_DropTable_FullMethodName:      {Role: AdminRole},
	tarnv1.TableService_Tier_FullMethodName:           {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_PauseTiering_FullMethodName:   {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_GetStatus_FullMethodName:      {Role: ReadRole, Retry: Repeat},
	tarnv1.TableService_ListFiles_FullMethodName:      {Role: ReadRole, Retry: Repeat},
	tarnv1.TableService_ListSnapshots_FullMethodName:  {Role: ReadRole, Retry: Repeat},
	tarnv1.TableService_Compact_FullMethodName:        {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_Checkpoint_FullMethodName:     {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_CollectGarbage_FullMethodName: {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_GetStorage_FullMethodName:     {Role: ReadRole, Retry: Repeat},
	tarnv1.TableService_FindOffset_FullMethodName:     {Role: ReadRole, Route: ToOwner, Retry: Repeat},
	tarnv1.TableService_TraceKey_FullMethodName:       {Role: ReadRole, Retry: Repeat},
	tarnv1.TableService_Verify_FullMethodName:         {Role: AdminRole, Retry: Repeat},
	tarnv1.TableService_Recover_FullMethodName:        {Role: AdminRole, Retry: Repeat},

	tarnv1.RowService_Write_FullMethodName:             {Role: WriteRole, Route: ToOwner, Retry: ByCaller},
	tarnv1.RowService_Load_FullMethodName:              {Role: WriteRole, Retry: ByCaller},
	tarnv1.RowService_Transact_FullMethodName:          {Role: WriteRole, Retry: ByCaller},
	tarnv1.RowService_SettleTransaction_FullMethodName: {Role: WriteRole, Retry: Repeat, Draining: Accept},
	tarnv1.RowService_GetPosition_FullMethodName:       {Role: ReadRole, Retry: Repeat},
	tarnv1.RowService_GetSourcePosition_FullMethodName: {Role: ReadRole, Retry: Repeat},
	tarnv1.RowService_LookupMany_FullMethodName:        {Role: ReadRole, Retry: ByCaller},
	tarnv1.RowService_DeleteWhere_FullMethodName:       {Role: WriteRole},
	tarnv1.RowService_Lookup_FullMethodName:            {Role: ReadRole, Route: ToOwner, Retry: ByCaller},
	tarnv1.RowService_Scan_FullMethodName:              {Role: ReadRole, Retry: ByCaller},
	tarnv1.RowService_Count_FullMethodName:             {Role: ReadRole, Retry: Repeat},
	tarnv1.RowService_Pin_FullMethodName:               {Role: ReadRole, Retry: Repeat},
	tarnv1.RowService_Unpin_FullMethodName:             {Role: ReadRole},
	tarnv1.RowService_ReadChanges_FullMethodName:       {Role: ReadRole, Route: ToOwner, Retry: ByCaller},

	tarnv1.TabletService_GetLakeDvSnapshot_FullMethodName: {Role: ReadRole, Route: ToOwner, Retry: ByCaller, Draining: Accept},
	tarnv1.TabletService_ReadTail_FullMethodName:          {Role: ReadRole, Route: ToOwner, Retry: ByCaller, Draining: Accept},
	tarnv1.TabletService_AcquireLease_FullMethodName:      {Role: ReadRole, Retry: Repeat},
	tarnv1.TabletService_RenewLease_FullMethodName:        {Role: ReadRole, Retry: ByCaller, Draining: Accept},
	tarnv1.TabletService_ReleaseLease_FullMethodName:      {Role: ReadRole, Retry: ByCaller, Draining: Accept},
	tarnv1.TabletService_Prepare_FullMethodName:           {Role: AdminRole, Route: ToOwner},
	tarnv1.TabletService_Switch_FullMethodName:            {Role: AdminRole, Route: ToOwner},

	tarnv1.ClusterService_GetCluster_FullMethodName: {Role: ReadRole, Route: Local, Retry: Repeat},
	tarnv1.ClusterService_DrainNode_FullMethodName:  {Role: AdminRole, Route: Local, Retry: Repeat},

	"/tarn.v1.PeerService": {Role: NodeRole, Route: Local},

	"/arrow.flight.protocol.FlightService":       {Role: ReadRole},
	"/arrow.flight.protocol.FlightService/DoPut": {Role: WriteRole},
	"/grpc.health.v1.Health":                     {Role: ReadRole, Route: Local, Draining: Ignore},
	"/grpc.reflection.v1.ServerReflection":       {Role: ReadRole, Route: Local, Draining: Ignore},
	"/grpc.reflection.v1alpha.ServerReflection":  {Role: ReadRole, Route: Local, Draining: Ignore},
}

// Lookup returns a method by its full name. One that is not listed needs the role admin, and is not repeated.
func Lookup(name string) (_ Method, listed bool) {
	if method, listed := methods[name]; listed {
		return method, true
	} else if method, listed := methods[name[:max(strings.LastIndex(name, "/"), 0)]]; listed {
		return method, true
	}
	return Method{Role: AdminRole}, false
}
