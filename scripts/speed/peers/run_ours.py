"""tfq_policies, through its public interface."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.speed.peers import tasks
from scripts.speed.peers.meter import Meter
from scripts.speed.peers.rows import Row
from tfq_policies import Config, use_one_thread
from tfq_policies import train as train_job

# isort: split
import tensorflow as tf

if os.environ.get("TF_NUM_INTRAOP_THREADS") == "1":
    use_one_thread()
else:  # Or `train` would choose, on the first row, for all the others.
    tf.config.threading.set_intra_op_parallelism_threads(os.process_cpu_count())


def train(row: Row, meter: Meter, seed: int) -> None:
    def on_report(report) -> None:
        if report.updates:
            meter.tick(report.steps, report.updates)

    config = Config.load(row.workload_path).replace(steps=10**8, seed=seed, report_steps=row.tick_steps)
    env = row.task if row.task.startswith("xla/") else functools.partial(tasks.make, row.task)
    with tempfile.TemporaryDirectory() as folder:
        train_job(env, config, Path(folder, "run"), on_report=on_report)


def predict(row: Row, meter: Meter, seed: int) -> None:
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        train_job(row.task, Config.load(row.workload_path).replace(steps=1024, seed=seed), run)
        subprocess.run([sys.executable, "-m", "tfq_policies", "export", run, "--format", "tflite"], check=True)
        interpreter = Interpreter(model_content=next(run.rglob("*.tflite")).read_bytes())
    interpreter.allocate_tensors()
    signature = interpreter.get_signature_runner()
    input_index = signature.get_input_details()["observation"]["index"]
    output_index = signature.get_output_details()["action"]["index"]
    del signature  # While it lives, the interpreter refuses to run.
    observation, _ = tasks.make(row.task).reset(seed=seed)

    def act() -> object:
        interpreter.set_tensor(input_index, observation[None])
        interpreter.invoke()
        return interpreter.get_tensor(output_index)[0]

    meter.time_calls(act)
