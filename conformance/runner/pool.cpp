#include "conformance/runner/pool.h"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::runner {
namespace {

constexpr int kTickMilliseconds = 100;

struct Worker {
  std::unique_ptr<Process> process;
  std::optional<std::size_t> task;
};

// An empty message ends a task.
void serve(const PoolWork& work, const Channel& parent) {
  while (const std::optional<std::string> task = parent.receive()) {
    work.perform(std::stoul(*task), [&](std::string_view message) { parent.send(message); });
    parent.send("");
  }
}

void assign(const PoolWork& work, Worker& worker, std::size_t task) {
  if (!worker.process) {
    worker.process = std::make_unique<Process>([&](const Channel& parent) { serve(work, parent); });
  }
  worker.task = task;
  worker.process->channel().send(std::to_string(task));
}

void listen_to(const PoolWork& work, Worker& worker) {
  const std::optional<std::string> message = worker.process->channel().receive();
  if (message && !message->empty()) {
    work.on_message(*worker.task, *message);
    return;
  }
  std::optional<Ending> ending;
  if (!message) ending = std::exchange(worker.process, nullptr)->stop();
  work.on_done(*std::exchange(worker.task, std::nullopt), ending);
}

}  // namespace

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void run_pool(int jobs, const PoolWork& work) {
  std::vector<Worker> workers(std::min<std::size_t>(jobs, work.task_count));
  std::size_t next_task = 0;
  while (work.keep_going()) {
    std::vector<pollfd> sockets;
    for (Worker& worker : workers) {
      if (!worker.task && next_task < work.task_count) assign(work, worker, next_task++);
      if (!worker.task) worker.process.reset();
      sockets.push_back(
          {.fd = worker.task ? worker.process->channel().socket() : -1, .events = POLLIN});
    }
    if (std::none_of(workers.begin(), workers.end(), [](const Worker& w) { return w.task; }))
      return;
    poll(sockets.data(), sockets.size(), kTickMilliseconds);
    for (std::size_t i = 0; i < workers.size(); ++i) {
      if (sockets[i].revents != 0) listen_to(work, workers[i]);
    }
  }
}

}  // namespace lockstep::runner
