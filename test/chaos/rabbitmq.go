//go:build servers

package chaos

import (
	"context"
	"slices"

	"cdcrelay/test/stack"
)

// These faults need RabbitMQ.
var (
	killNode      = fault{"kill a RabbitMQ node", brokerLane, 6, (*strike).killNode}
	freezeNode    = fault{"freeze a RabbitMQ node", brokerLane, 3, (*strike).freezeNode}
	raiseAlarm    = thenResume(fault{"raise a memory alarm", brokerLane, 5, (*strike).raiseAlarm})
	fillQueue     = thenResume(fault{"fill a queue", quotaLane, 5, (*strike).fillQueue})
	deleteBinding = thenResume(fault{"delete a binding", quotaLane, 5, (*strike).deleteBinding})
)

// withRabbitMQ puts those faults in the place of the ones that need Kafka.
func withRabbitMQ(kinds []fault) []fault {
	needsKafka := func(f fault) bool { return f.lanes == brokerLane || f.lanes == quotaLane }
	return append(slices.DeleteFunc(kinds, needsKafka), killNode, freezeNode, raiseAlarm, fillQueue, deleteBinding)
}

func (s *strike) anyNode() *stack.RabbitMQNode {
	return s.queues.cluster.Nodes[s.random.IntN(len(s.queues.cluster.Nodes))]
}

func (s *strike) anyQueue() string { return topicNames[s.random.IntN(len(topicNames))] }

// killNode has a queue's leader, the relay's connection, both or neither go down.
func (s *strike) killNode() error {
	defer s.queues.distrustEnds()()
	node := s.anyNode()
	node.Kill()
	s.pause(500, 3000)
	if err := node.Start(); err != nil {
		return err
	}
	return s.queues.awaitMembers(s.ctx)
}

func (s *strike) freezeNode() error {
	defer s.queues.distrustEnds()()
	node := s.anyNode()
	node.Pause()
	s.pause(500, 5000)
	node.Resume()
	return s.queues.awaitMembers(s.ctx)
}

// whileSet changes something in RabbitMQ for a few seconds. It repeats each step, because a node may be down.
func (s *strike) whileSet(what string, set func(on bool) error) error {
	if err := await(s.ctx, what, func(context.Context) (bool, error) { return true, set(true) }); err != nil {
		return err
	}
	s.pause(1500, 6000)
	return await(s.ctx, what+" no more", func(context.Context) (bool, error) { return true, set(false) })
}

func (s *strike) raiseAlarm() error { return s.whileSet("an alarm is set", s.anyNode().SetAlarm) }

// fillQueue sets a limit that the queue reaches within a moment, so that it takes some of the messages in flight and not others.
func (s *strike) fillQueue() error {
	queue := s.anyQueue()
	return s.whileSet("the queue is full", func(on bool) error {
		if !on {
			return s.queues.SetMaxLength(queue, 1<<30)
		}
		length, err := s.queues.Length(queue)
		if err != nil {
			return err
		}
		return s.queues.SetMaxLength(queue, length+1+s.random.IntN(50))
	})
}

func (s *strike) deleteBinding() error {
	queue := s.anyQueue()
	return s.whileSet("the binding is gone", func(on bool) error {
		if on {
			return s.queues.Unbind(queue, queue)
		}
		return s.queues.Bind(queue, queue)
	})
}
