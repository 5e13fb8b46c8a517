package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/internal/testkit/api"
)

func generatedModels() (models []model) {
	for i := range 50 {
		pod := api.Pod(i, i)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady}}
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i)}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{}, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: pod.Spec.Containers}},
		}}
		models = append(models, model{deployment, pod})
	}
	return models
}

func TestWholeControllersStayWithinAThirdOfTheHeap(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	require.NoError(t, buildPrograms(ctx, dir))
	c, err := startCluster(ctx, dir)
	t.Cleanup(c.stop)
	require.NoError(t, err)
	require.NoError(t, c.grow(ctx, generatedModels(), controlledWorkloads))
	s := &stage{cluster: c, dir: dir, resync: map[string]time.Duration{kubernetesProgram: reconcilerResync, reconcilerProgram: reconcilerResync}}
	require.NoError(t, s.settle(ctx))

	// A concurrent collection counts what is allocated meanwhile as live, which on a busy machine can be much.
	t.Setenv("GODEBUG", "gcstoptheworld=1")
	theirs, err := s.run(ctx, false, 0)
	require.NoError(t, err)
	ours, err := s.run(ctx, true, churnPeriod)
	require.NoError(t, err)
	for _, program := range programs {
		t.Logf("%s: client-go %d; packed %d at most, in %d collections", program, theirs[program].endHeap, ours[program].largestHeap, len(ours[program].live))
		require.Positive(t, ours[program].largestHeap, program)
		require.Less(t, ours[program].largestHeap, theirs[program].endHeap/3, program)
	}
}
